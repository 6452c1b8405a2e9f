"""Finds a model's files in a local directory or on the Hugging Face hub."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from aigc_bench.sdk import PluginError, describe_hub_error, fetch_hub_file

TIMM_FILES = ("config.json", "model.safetensors")
OPEN_CLIP_FILES = ("open_clip_config.json", "open_clip_model.safetensors")
DIFFUSERS_FILES = ("config.json", "diffusion_pytorch_model.safetensors")
TRANSFORMERS_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def fetch_model_files(
    model: str, *layouts: Sequence[str], revision: str | None = None
) -> dict[str, Path]:
    """Returns the files of the first complete layout, and any shards that they list, by origin.

    `model` is an absolute directory, `owner/repository` or `owner/repository/subdirectory`.
    """
    if os.path.isabs(model):
        for layout in layouts:
            if all(Path(model, name).is_file() for name in layout):
                return {str(path): path for path in _fetch_layout(layout, Path(model).joinpath)}
        expected = ", or ".join(" and ".join(layout) for layout in layouts)
        raise PluginError(f"{model} is not a weights directory. It must contain {expected}.")

    parts = model.split("/")
    repository, subfolder = "/".join(parts[:2]), "/".join(parts[2:]) or None
    errors = []
    # Cached files come first: reruns work offline, and an upstream change moves no score.
    for offline in (True, False):
        fetch = partial(
            fetch_hub_file,
            repository,
            subfolder=subfolder,
            revision=revision,
            local_files_only=offline,
        )
        for layout in layouts:
            try:
                paths = _fetch_layout(layout, fetch)
            except PluginError:
                raise
            except Exception as error:
                errors += [] if offline else [error]
                continue
            commit = paths[0].parents[len(parts[2:])].name
            return {f"{model}/{path.name}@{commit}": path for path in paths}
    raise PluginError(f"{describe_hub_error(errors[0], repository)} Or name a local directory.")


def _fetch_layout(layout: Sequence[str], fetch: Callable[[str], Path]) -> list[Path]:
    paths = list(map(fetch, layout))
    for index_file in [path for path in paths if path.name.endswith(".index.json")]:
        for name in sorted(set(json.loads(index_file.read_bytes())["weight_map"].values())):
            if Path(name).name != name or not (shard := fetch(name)).is_file():
                raise PluginError(f"{index_file} lists '{name}', which is not a file beside it.")
            paths.append(shard)
    return paths


def copy_model(files: Mapping[str, Path], directory: Path, name: str) -> str:
    """Copies a model's files below `directory`, and returns the setting that names the copy."""
    (directory / name).mkdir(parents=True, exist_ok=True)
    for file in files.values():
        shutil.copyfile(file, directory / name / file.name)
    return f"./{name}"


def copy_file(file: Path | None, directory: Path, name: str = "checkpoint") -> str | None:
    """Like `copy_model`, for an optional checkpoint file."""
    if file is None:
        return None
    return f"./{shutil.copyfile(file, directory / f'{name}{file.suffix}').name}"


def require_complete(report: Mapping[str, Iterable[object]], config: Path) -> None:
    """diffusers and transformers only warn of missing layers, which keep random weights."""
    if keys := [*report["missing_keys"], *report["unexpected_keys"], *report["mismatched_keys"]]:
        raise PluginError(
            f"the weights in {config.parent} do not match its config.json, starting at "
            f"'{keys[0]}'. Replace them with complete weights."
        )
