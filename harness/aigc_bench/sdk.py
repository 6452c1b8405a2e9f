"""Helpers that plugins share: errors, logging, progress, atomic files, downloads and hashing."""

from aigc_bench.data.csv_file import read_table
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.lineages import get_lineage
from aigc_bench.data.names import (
    EMPTY_CELLS,
    PATH_COLUMN_NAMES,
    normalise_name,
    normalise_path,
    parse_label,
)
from aigc_bench.data.walk import list_image_files
from aigc_bench.io.downloads import DownloadError
from aigc_bench.io.errors import BenchError, PluginError
from aigc_bench.io.files import hash_file, write_file_atomically
from aigc_bench.io.hashing import compute_digest, create_keyed_rng
from aigc_bench.io.http import create_session, parse_retry_delay
from aigc_bench.io.hub import describe_hub_error, fetch_hub_file
from aigc_bench.io.log import logger
from aigc_bench.io.progress import track_progress
from aigc_bench.io.redaction import find_secrets, redact_text
from aigc_bench.plugins.attack import Attack, Objective, Pixels
from aigc_bench.plugins.batch import Preprocessor, RandomDraw
from aigc_bench.plugins.capabilities import Differentiable, Example
from aigc_bench.plugins.cropping import compute_centre_box, crop_centre
from aigc_bench.plugins.degradation import Goal, RunsOnDevice
from aigc_bench.plugins.detector import Scores
from aigc_bench.plugins.fact_detector import Facts, LearnsFrom
from aigc_bench.plugins.model_card import KnownOutput, PinnedFile
from aigc_bench.plugins.pinned_files import fetch_pinned_file, is_pinned_file
from aigc_bench.plugins.settings import with_declared_inputs
from aigc_bench.report.html.renderer import DrawingError
from aigc_bench.report.html.renderer import draw as draw_charts
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.device import choose_runtime
from aigc_bench.runtime.hardware import is_main_process
from aigc_bench.runtime.memory import get_free_memory
from aigc_bench.runtime.supervisor import RequestCounter
from aigc_bench.runtime.transfer import upload
from aigc_bench.runtime.workers import stream_from_workers
from aigc_bench.stats.roc import compute_threshold

__all__ = [
    "EMPTY_CELLS",
    "PATH_COLUMN_NAMES",
    "Attack",
    "BenchError",
    "Differentiable",
    "DownloadError",
    "DrawingError",
    "Example",
    "Facts",
    "Goal",
    "ImageRef",
    "KnownOutput",
    "LearnsFrom",
    "Objective",
    "PinnedFile",
    "Pixels",
    "PluginError",
    "Preprocessor",
    "RandomDraw",
    "RequestCounter",
    "RunsOnDevice",
    "Runtime",
    "Scores",
    "UnreadableImageError",
    "choose_runtime",
    "compute_centre_box",
    "compute_digest",
    "compute_threshold",
    "create_keyed_rng",
    "create_session",
    "crop_centre",
    "describe_hub_error",
    "draw_charts",
    "fetch_hub_file",
    "fetch_pinned_file",
    "find_secrets",
    "get_free_memory",
    "get_lineage",
    "hash_file",
    "is_main_process",
    "is_pinned_file",
    "list_image_files",
    "logger",
    "normalise_name",
    "normalise_path",
    "parse_label",
    "parse_retry_delay",
    "read_table",
    "redact_text",
    "stream_from_workers",
    "track_progress",
    "upload",
    "with_declared_inputs",
    "write_file_atomically",
]
