"""Any Hugging Face or timm image classifier."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from aigc_bench import About, Batch, ModelName, Portable
from aigc_bench.sdk import Preprocessor, Runtime
from aigc_bench_detectors.adapters import classes
from aigc_bench_detectors.adapters.torch_module import (
    Transformed,
    compute_differentiable_log_odds,
    compute_module_outputs,
    run_module,
)
from aigc_bench_detectors.models import hub
from aigc_bench_detectors.models.inputs import score_grouped_by_shape
from aigc_bench_detectors.models.logits import LogitDetector

if TYPE_CHECKING:
    import torch

TIMM_LAYOUTS = [("config.json", name) for name in ("model.safetensors", "pytorch_model.bin")]
TRANSFORMERS_LAYOUTS = [
    ("config.json", "preprocessor_config.json", name) for name in hub.TRANSFORMERS_WEIGHTS
]


class Classifier(LogitDetector, Portable):
    """The log odds of a classifier's generated classes, with the model's own preprocessing."""

    about: ClassVar[About] = About("", "the model that you name", "that model's")

    source: ModelName
    """A hub model or a directory, in the format of transformers or of timm."""
    generated: classes.Classes = None
    """The generated class or classes, by name or index. Unset, they are inferred from the names."""

    def get_model_revision(self) -> tuple[str, str | None]:
        return self.source, None

    def weights(self) -> Mapping[str, Path]:
        model, revision = self.get_model_revision()
        (config,) = hub.fetch_model_files(model, ["config.json"], revision=revision).values()
        if _is_timm_config(config):
            return hub.fetch_model_files(model, *TIMM_LAYOUTS, revision=revision)
        files = hub.fetch_model_files(model, *TRANSFORMERS_LAYOUTS, revision=revision)
        # transformers prefers this file to preprocessor_config.json, so it joins the cache key.
        return files | {str(path): path for path in config.parent.glob("processor_config.json")}

    def bundle(self, directory: Path) -> Mapping[str, str]:
        return {"source": hub.copy_model(self.weights(), directory, "backbone")}

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.models.inference import prepare_for_inference

        config, *files = self.weights().values()
        is_timm = _is_timm_config(config)
        network, transform, names = (
            _load_timm(config) if is_timm else _load_transformers(config, files)
        )
        self._input = Transformed(transform)
        self._is_generated = classes.select_generated_classes(names, self.generated)
        self._network, self._runtime = prepare_for_inference(network, runtime), runtime

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self._input]

    def score(self, batch: Batch) -> list[float]:
        def score_inputs(inputs: Any) -> Any:
            logits = run_module(self._network, inputs, self._runtime)
            return classes.compute_log_odds(logits.astype(float), self._is_generated)

        return score_grouped_by_shape(score_inputs, batch.prepared(self._input))

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        logits = compute_module_outputs(self._network, batch.prepared(self._input), self._runtime)
        return compute_differentiable_log_odds(logits, self._is_generated)


def _is_timm_config(config: Path) -> bool:
    return "architecture" in json.loads(config.read_bytes())


def _load_timm(config: Path) -> tuple[Any, Any, list[str]]:
    import timm

    network = timm.create_model(f"local-dir:{config.parent}", pretrained=True)
    names = json.loads(config.read_bytes()).get("label_names") or range(network.num_classes)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network, transform, list(map(str, names.values() if isinstance(names, dict) else names))


def _load_transformers(config_file: Path, files: Sequence[Path]) -> tuple[Any, Any, list[str]]:
    import torch
    import transformers

    from aigc_bench_detectors.models.checkpoints import read_checkpoint

    # Passing the tensors ensures that no file outside the cache key is read, and no pickle runs.
    shards = [read_checkpoint(file) for file in files if file.suffix != ".json"]
    state = {name: tensor for shard in shards for name, tensor in shard.items()}
    config = transformers.AutoConfig.from_pretrained(config_file, trust_remote_code=False)
    with torch.device("meta"):
        auto_class = transformers.AutoModelForImageClassification
        template = auto_class.from_config(config, trust_remote_code=False)
    # A predictor must print nothing, and transformers draws a progress bar.
    set_hook = transformers.utils.logging.set_tqdm_hook
    previous_hook = set_hook(lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True}))
    try:
        network, report = type(template).from_pretrained(
            None, config=config, state_dict=state, output_loading_info=True
        )
    finally:
        set_hook(previous_hook)
    hub.require_complete(report, config_file)
    processor = transformers.AutoImageProcessor.from_pretrained(
        config_file.parent, trust_remote_code=False
    )

    def transform(image: Any) -> Any:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    return network.float(), transform, [name for _, name in sorted(config.id2label.items())]
