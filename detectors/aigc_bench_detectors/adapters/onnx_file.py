"""An ONNX file, run by onnxruntime."""

import importlib.util
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from aigc_bench import About, Batch, ExistingFile, InputRule, Portable
from aigc_bench.sdk import PluginError, Preprocessor, Runtime, logger
from aigc_bench_detectors.adapters.classes import NumberedClasses, require_row_per_image
from aigc_bench_detectors.models import inputs

Side = Annotated[int, Field(ge=1, le=4096)]
NORMALISATIONS = {
    "imagenet": inputs.IMAGENET,
    "clip": inputs.CLIP,
    "unit": ((0,), (1,)),
    "signed": ((0.5,), (0.5,)),
    "bytes": ((0,), (1 / 255,)),
}
INPUT_TYPES = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8"}
CUDA = "CUDAExecutionProvider"


class MeanAndStd(BaseModel):
    """Of red, green and blue, on a scale of 0 to 1."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class OnnxFile(NumberedClasses, Portable):
    """An ONNX classifier, with the preprocessing that the suite names."""

    about: ClassVar[About] = About("", "the file that you name", "that model's")
    never_paths: ClassVar[tuple[str, ...]] = ("trained_on", "output")

    file: ExistingFile
    normalisation: Literal["imagenet", "clip", "unit", "signed", "bytes"] | MeanAndStd
    """`unit` is 0 to 1, `signed` -1 to 1 and `bytes` 0 to 255. Or give `{mean: [], std: []}`."""
    size: Side | None = None
    """Alone, the side of the square that the image is resized to. With `crop`, its short side."""
    crop: Side | None = None
    """The side of the centre square that is cropped."""
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    channels: Literal["rgb", "bgr"] = "rgb"
    layout: Literal["nchw", "nhwc"] | None = None
    """The input's axis order. Required only if the file does not identify its channel axis."""
    output: str | None = None
    """The name of the output to read, if the network has several."""

    @model_validator(mode="after")
    def _validate_crop(self) -> Self:
        if self.size and self.crop and self.crop > self.size:
            raise ValueError(f"`crop` ({self.crop}) must not be larger than `size` ({self.size})")
        return self

    def weights(self) -> Mapping[str, Path]:
        """The file and its external data files."""
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise PluginError("it needs onnxruntime. Install aigc-bench with its extra [onnx].")
        import onnx

        try:
            model = onnx.load(self.file, format="protobuf", load_external_data=False)
        except Exception:
            raise PluginError(f"{self.file} is not an ONNX file. Export it again.") from None
        files, directory = {self.file.name: self.file}, self.file.parent
        for name in sorted(set(_iter_external_files(model))):
            if (
                Path(name).is_absolute()
                or ".." in Path(name).parts
                or not (directory / name).exists()
            ):
                raise PluginError(
                    f"{self.file} keeps its weights in '{name}', which is not in {directory}. "
                    "Copy it there."
                )
            files[name] = directory / name
        return files

    def bundle(self, directory: Path) -> Mapping[str, str]:
        for name, file in self.weights().items():
            (directory / "onnx" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, directory / "onnx" / name)
        return {"file": f"./onnx/{self.file.name}"}

    def setup(self, runtime: Runtime) -> None:
        import onnxruntime
        import torch

        onnxruntime.disable_telemetry_events()
        providers: list[Any] = ["CPUExecutionProvider"]
        kind, _, index = runtime.device.partition(":")
        if kind == "cuda" and CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (CUDA, {"device_id": int(index or 0), "use_tf32": 0}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Threads that spin between batches would compete with the loader's workers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(self.file, options, providers)
        # onnxruntime also falls back to the CPU when its CUDA libraries fail to load.
        if kind != "cpu" and CUDA not in self._session.get_providers():
            logger.warning(
                f"{self.file.name} runs on the CPU, not on {runtime.device}. For CUDA, install "
                "onnxruntime-gpu in place of onnxruntime."
            )
        try:
            self._inspect_input()
            self._output = self._select_output()
        except PluginError:
            self.close()
            raise

    def close(self) -> None:
        # Its destructor would deadlock in a forked worker, which lacks the session's threads.
        del self._session

    def input_rule(self) -> InputRule:
        return self._create_preprocessor().describe()

    def window_size(self) -> int | None:
        return None if self.size else self.crop

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self._create_preprocessor()]

    def score(self, batch: Batch) -> list[float]:
        return inputs.score_grouped_by_shape(
            lambda pixels: self.compute_scores(self._run_session, self._normalize(pixels.numpy())),
            batch.prepared(self._create_preprocessor()),
        )

    def _create_preprocessor(
        self,
    ) -> inputs.KeepNativeSize | inputs.ResizeToSquare | inputs.ResizeAndCrop:
        kernel = Image.Resampling[self.interpolation.upper()]
        if self.crop:
            return inputs.ResizeAndCrop(self.crop, self.size, kernel)
        return inputs.ResizeToSquare(self.size, kernel) if self.size else inputs.KeepNativeSize()

    def _inspect_input(self) -> None:
        # Copies, since onnxruntime's own descriptions keep the session alive.
        nodes = [(node.name, node.type, node.shape) for node in self._session.get_inputs()]
        takes = f"{self.file} takes " + " and ".join(f"a {t} of {shape}" for _, t, shape in nodes)
        name, kind, shape = nodes[0] if len(nodes) == 1 else ("", "", [])
        axes = _find_channel_axes(shape, self.layout) if len(shape) == 4 else []
        if not axes:
            raise PluginError(f"{takes}. Export it with one input, [N, 3, H, W] or [N, H, W, 3].")
        if len(axes) > 1:
            raise PluginError(f"{takes}, with channels first or last. Set `layout: nchw` or nhwc.")
        if not (dtype := INPUT_TYPES.get(kind.removeprefix("tensor(").removesuffix(")"))):
            raise PluginError(f"{takes}. Export it with an input of floats or of uint8.")
        if dtype == "uint8" and self.normalisation != "bytes":
            raise PluginError(f"{takes}. Set `normalisation: bytes`.")
        sides = shape[1:3] if axes == [3] else shape[2:]
        if any(isinstance(side, int) and side != (self.crop or self.size) for side in sides):
            raise PluginError(f"{takes}. Set `size` or `crop` to that side, as it was trained.")
        self._input_name, self._dtype, self._channel_axis = name, dtype, axes[0]
        self._batch_size = shape[0] if isinstance(shape[0], int) else None

    def _select_output(self) -> str:
        names = [node.name for node in self._session.get_outputs()]
        if self.output in names or (self.output is None and len(names) == 1):
            return self.output or names[0]
        raise PluginError(f"set `output` to one of {self.file.name}'s: {', '.join(names)}.")

    def _run_session(self, images: NDArray[Any]) -> NDArray[Any]:
        size, outputs = self._batch_size or len(images), []
        for start in range(0, len(images), size):
            # A fixed batch size is reached by repeating images.
            padded = np.resize(images[start : start + size], (size, *images.shape[1:]))
            (output,) = self._session.run([self._output], {self._input_name: padded})
            require_row_per_image(np.shape(output), size)
            outputs.append(np.reshape(output, (size, -1)))
        return np.concatenate(outputs)[: len(images)]

    def _normalize(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        setting = self.normalisation
        pair = NORMALISATIONS[setting] if isinstance(setting, str) else (setting.mean, setting.std)
        mean, std = (255 * np.array(pair)).astype(np.float32)
        images = ((pixels - mean) / std)[..., :: -1 if self.channels == "bgr" else 1]
        return np.ascontiguousarray(np.moveaxis(images, 3, self._channel_axis), self._dtype)


def _find_channel_axes(shape: Sequence[int | str | None], layout: str | None) -> list[int]:
    """Returns the candidates: axes of size 3, else symbolic ones, by name if possible."""
    axes = {"nchw": [1], "nhwc": [3], None: [1, 3]}[layout]
    symbolic = [axis for axis in axes if not isinstance(shape[axis], int)]
    named = [axis for axis in symbolic if re.search("chan|^c$", str(shape[axis]).lower())]
    return [axis for axis in axes if shape[axis] == 3] or named or symbolic


def _iter_external_files(message: Any) -> Iterator[str]:
    """Searches every part of a model: constants and subgraphs may have such tensors too."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _iter_external_files(part)
