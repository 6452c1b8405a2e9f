"""The built-in detectors. Their modules import torch only when a model is needed."""

from collections.abc import Callable

from aigc_bench import Degradation, Detector, Source, hookimpl
from aigc_bench.sdk import with_declared_inputs
from aigc_bench_detectors import synth
from aigc_bench_detectors.adapters.classifier import Classifier
from aigc_bench_detectors.adapters.command import CommandDetector as CommandDetector
from aigc_bench_detectors.adapters.http_api import HttpDetector as HttpDetector
from aigc_bench_detectors.adapters.onnx_file import OnnxFile
from aigc_bench_detectors.adapters.scores import ImportedScores
from aigc_bench_detectors.adapters.torch_module import wrap as wrap
from aigc_bench_detectors.autoencoder_degradation import AutoencoderRoundTrip
from aigc_bench_detectors.derived.ensemble import Ensemble
from aigc_bench_detectors.derived.metadata_only import MetadataOnly
from aigc_bench_detectors.published.detectors import PUBLISHED
from aigc_bench_detectors.rigid import landscape
from aigc_bench_detectors.trainable.dire import Dire
from aigc_bench_detectors.trainable.dual_tower.detector import DualTower
from aigc_bench_detectors.trainable.linear_probe import LinearProbe
from aigc_bench_detectors.trainable.resnet import ResnetCheckpoint
from aigc_bench_detectors.training_free.aeroblade import Aeroblade, Hfi
from aigc_bench_detectors.training_free.minder import Minder
from aigc_bench_detectors.training_free.rigid import Rigid
from aigc_bench_detectors.training_free.warpad import Warpad


@hookimpl
def aigc_bench_detectors() -> dict[str, type[Detector]]:
    return with_declared_inputs(
        {
            "aeroblade": Aeroblade,
            "classifier": Classifier,
            "dire": Dire,
            "dual-tower": DualTower,
            "ensemble": Ensemble,
            "hfi": Hfi,
            "linear-probe": LinearProbe,
            "metadata-only": MetadataOnly,
            "minder": Minder,
            "onnx": OnnxFile,
            "resnet-checkpoint": ResnetCheckpoint,
            "rigid": Rigid,
            "scores": ImportedScores,
            "warpad": Warpad,
            **PUBLISHED,
        }
    )


@hookimpl
def aigc_bench_degradations() -> dict[str, type[Degradation]]:
    return with_declared_inputs({"autoencoder": AutoencoderRoundTrip})


@hookimpl
def aigc_bench_sources() -> dict[str, type[Source]]:
    return {"matched-fakes": synth.MatchedFakes}


@hookimpl
def aigc_bench_commands() -> dict[str, Callable[..., None]]:
    return {"data synth": synth.run_synth_command, "landscape": landscape.run_landscape_command}
