import numpy as np
import pytest

from aigc_bench.plugins.registry import load_registry
from inputs import make_photo
from support import build_with_example_settings

DEGRADATIONS = load_registry().degradations
TYPICAL = {"jitter": {"contrast": 0.2}, "blur": {"sigma": 2}, "resize": {"size": 200}}


@pytest.mark.parametrize("side", [200, 1024])
@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degradation(benchmark, name, side):
    benchmark.group = f"degradations, {side} px"
    degradation = build_with_example_settings(DEGRADATIONS[name]).model_copy(
        update=TYPICAL.get(name)
    )
    image = make_photo(0, (side, side))
    result = benchmark(lambda: degradation.apply(image.copy(), np.random.default_rng(0)))
    assert result.mode == "RGB"
