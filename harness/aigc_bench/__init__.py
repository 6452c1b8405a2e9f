"""Measures detectors of AI-generated images. These names are the documented API."""

from aigc_bench.api.calibrate import calibrate
from aigc_bench.api.catalog import catalog
from aigc_bench.api.check import check
from aigc_bench.api.compare import compare
from aigc_bench.api.contract.run_checks import assert_contract, check_contract
from aigc_bench.api.data import audit, index, load_images
from aigc_bench.api.detect import detect
from aigc_bench.api.error_analysis import mistakes
from aigc_bench.api.explain import explain
from aigc_bench.api.leaderboard.build import build_site
from aigc_bench.api.leaderboard.init import init_leaderboard
from aigc_bench.api.leaderboard.submit import submit_entry
from aigc_bench.api.leaderboard.verify import verify_leaderboard
from aigc_bench.api.leave_one_out import leave_one_out
from aigc_bench.api.merge import merge
from aigc_bench.api.predictor import Detection, Predictor, load_model
from aigc_bench.api.report import open_results, rebuild, with_thumbnails
from aigc_bench.api.reproduce import reproduce
from aigc_bench.api.run import run, score_shard
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.api.samples import export_views, preview
from aigc_bench.api.seeds import run_seeds
from aigc_bench.api.train import train
from aigc_bench.api.train_on_each import train_on_each
from aigc_bench.api.weights import download_weights, verify_all_weights, verify_weights
from aigc_bench.cache.pruning import cache_entries, prune_cache
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.remote import Address, ByHand, HubFiles
from aigc_bench.io.downloads import download
from aigc_bench.io.errors import CannotContinue, InputError
from aigc_bench.io.redaction import remember_secrets
from aigc_bench.plugins.batch import Batch
from aigc_bench.plugins.capabilities import (
    Described,
    Explainable,
    Explanation,
    Portable,
    Quantity,
    Service,
    Trainable,
    TrainingData,
)
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.detector import Assessment, Detector
from aigc_bench.plugins.fact_detector import FactDetector
from aigc_bench.plugins.hooks import hookimpl
from aigc_bench.plugins.model_card import InputRule, ModelCard
from aigc_bench.plugins.scaffold import new_plugin
from aigc_bench.plugins.settings import About, ExistingFile, ModelName
from aigc_bench.plugins.source import Listing, Source

__all__ = [
    "About",
    "Address",
    "Assessment",
    "Batch",
    "Benchmark",
    "BenchmarkCard",
    "ByHand",
    "CannotContinue",
    "Degradation",
    "Described",
    "Detection",
    "Detector",
    "ExistingFile",
    "Explainable",
    "Explanation",
    "FactDetector",
    "HubFiles",
    "InputError",
    "InputRule",
    "Listing",
    "ModelCard",
    "ModelName",
    "Portable",
    "Predictor",
    "Quantity",
    "Reading",
    "Run",
    "Service",
    "Source",
    "Subset",
    "Trainable",
    "TrainingData",
    "assert_contract",
    "audit",
    "build_site",
    "cache_entries",
    "calibrate",
    "catalog",
    "check",
    "check_contract",
    "compare",
    "detect",
    "download",
    "download_weights",
    "explain",
    "export_views",
    "hookimpl",
    "index",
    "init_leaderboard",
    "leave_one_out",
    "load_images",
    "load_model",
    "merge",
    "mistakes",
    "new_plugin",
    "open_results",
    "open_run",
    "preview",
    "prune_cache",
    "rebuild",
    "remember_secrets",
    "reproduce",
    "run",
    "run_seeds",
    "score_shard",
    "submit_entry",
    "train",
    "train_on_each",
    "verify_all_weights",
    "verify_leaderboard",
    "verify_weights",
    "with_thumbnails",
]
