import pytest

from aigc_bench import InputError, new_plugin
from aigc_bench.plugins.registry import load_registry
from support import PLUGINS, write_text


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "registers nothing"),
        (
            PLUGINS.read_text().replace("def aigc_bench_detectors", "def aigc_bench_detector"),
            "unknown hook",
        ),
        (PLUGINS.read_text().replace('"scribble"', '"jpeg"'), "register 'jpeg'"),
        (PLUGINS.read_text().replace("def apply", "def aply"), "must define the method apply"),
    ],
    ids=["empty", "hook", "name", "method"],
)
def test_a_faulty_plugin_file_is_named(tmp_path, code, message):
    with pytest.raises(InputError, match=rf"mine\.py.*{message}"):
        load_registry([write_text(tmp_path / "mine.py", code)])


@pytest.mark.parametrize("kind", ["detector", "trainable", "degradation"])
def test_a_scaffold_registers_a_plugin_that_declares_its_inputs(kind):
    registry = load_registry([new_plugin("my-plugin", kind=kind) / "my_plugin.py"])
    assert {**registry.detectors, **registry.degradations}["my-plugin"].declares_all_inputs
