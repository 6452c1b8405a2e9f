"""Scaffolds a plugin as a small installable package."""

import importlib.util
import json
import keyword
import re
from pathlib import Path
from string import Template

from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.files import write_directory_atomically
from aigc_bench.plugins.registry import load_registry

TEMPLATES = Path(__file__).with_name("templates")
KINDS = ("detector", "trainable", "module", "onnx", "command", "api", "degradation")
IMPORTED_NAMES = ("Batch", "Degradation", "Detector", "Image", "Path", "Runtime", "Trainable")
"""Names that the templates import, which the plugin's class must not shadow."""


def new_plugin(name: str, *, kind: str = "detector", parent: str | Path = ".") -> Path:
    """Creates the directory `name`, with the plugin, its entry point, a test and a suite.

    A `module` needs only a script, and an `onnx` file only a suite.
    """
    if kind not in KINDS:
        raise InputError(f"--kind: {format_unknown_choice('kind', kind, KINDS)}")
    module, directory, registry = name.replace("-", "_"), Path(parent, name), load_registry()
    title = module.title().replace("_", "")
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise InputError(
            f"'{name}' cannot name a plugin. Use lower-case letters, digits and hyphens."
        )
    if directory.exists():
        raise InputError(f"{directory} already exists. Choose another name.")
    is_reserved = keyword.iskeyword(module) or keyword.iskeyword(title) or title in IMPORTED_NAMES
    is_registered = name in registry.detectors or name in registry.degradations
    if is_reserved or is_registered or importlib.util.find_spec(module):
        raise InputError(f"'{name}' is taken by a plugin or by Python. Choose another name.")
    files = _select_templates(kind, module)
    shipped = json.dumps([file for file in files if file in (f"{module}.py", f"{module}_serve.py")])
    variables = {"name": name, "module": module, "title": title, "shipped": shipped}
    variables["key_variable"] = _get_key_variable(module)
    with write_directory_atomically(directory) as temporary_path:
        for file, template in files.items():
            text = Template((TEMPLATES / f"{template}.txt").read_text(encoding="utf-8"))
            (temporary_path / file).write_text(text.substitute(variables), encoding="utf-8")
    return directory


def list_next_steps(directory: Path, kind: str) -> list[str]:
    """Returns the first steps for the author of a new plugin."""
    name, module = directory.name, directory.name.replace("-", "_")
    script, suite = f"{directory}/{module}.py", f"{directory}/suite.yaml"
    run = f"aigc-bench run {suite}"
    if kind == "module":
        return [f"put your model and transform in {script}", f"python {script}"]
    if kind == "onnx":
        return [f"copy your model to {directory}/model.onnx", f"set its inputs in {suite}", run]
    edits = {
        "command": [f"name your environment in {script}, and score in {module}_serve.py"],
        "api": [f"write the request in {script}, and set {_get_key_variable(module)}"],
    }
    steps = [
        *edits.get(kind, []),
        f"pip install -e ./{directory}",
        f"aigc-bench plugin test {name}",
    ]
    if kind == "api":
        steps.append(f"aigc-bench check {suite}")
    return [*steps, run]


def _select_templates(kind: str, module: str) -> dict[str, str]:
    """Returns the template name for each file to create."""
    if kind == "module":
        return {f"{module}.py": "module"}
    if kind == "onnx":
        return {"suite.yaml": "onnx-suite"}
    files = {
        "pyproject.toml": "pyproject",
        f"{module}.py": kind,
        f"test_{module}.py": "test",
        "suite.yaml": "degradation-suite" if kind == "degradation" else "detector-suite",
    }
    return files | {f"{module}_serve.py": "serve"} if kind == "command" else files


def _get_key_variable(module: str) -> str:
    return f"{module.upper()}_API_KEY"
