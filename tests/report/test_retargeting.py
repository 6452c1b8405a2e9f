import numpy as np
import pytest

from aigc_bench import InputError
from simulated_runs import draw_scores, write_simulated_run

SUITE = """
splits: {by: group, train: 0, val: 0.5}
conditions: [clean, {use: blur, sigma: 1}]
threshold_conditions: [clean, blur-1]
detectors: [smooth]
"""


def test_other_targets_equal_a_new_run_with_them(data, run, cli):
    stored = run(SUITE, out="stored")
    expected = run(SUITE, settings={"target_fpr": 0.3, "prevalence": 0.2})
    files = {path: path.read_bytes() for path in stored.folder.iterdir()}
    arguments = "report", "stored", "--target-fpr", 0.3, "--prevalence", 0.2
    assert cli(*arguments, "--format", "csv")[1] == expected.export("csv") != stored.export("csv")
    status, output, _ = cli(*arguments)
    assert status == 0 and all(
        " ".join(line.split()) in " ".join(output.split()) for line in expected.answer
    )
    assert files == {path: path.read_bytes() for path in stored.folder.iterdir()}


def test_a_threshold_without_stored_validation_scores_is_kept_and_named():
    scores = dict.fromkeys(("saved", "bare"), draw_scores())
    stored = write_simulated_run(
        "run", scores, detectors={"bare": {"threshold": None, "target_fpr": None}}
    )
    retargeted = stored.retarget(target_fpr=0.1)
    points = retargeted.operating_points
    assert points["bare"].fpr["clean"].value == 0.1
    assert points["saved"].fpr["clean"].value == np.mean(draw_scores()[:400] > 2.3)
    assert points["saved"].target_fpr == 0.01 and "saved keeps its threshold" in retargeted.notes[0]
    with pytest.raises(InputError, match="does not store the validation scores"):
        write_simulated_run("alone", {"saved": draw_scores()}).retarget(target_fpr=0.1)


@pytest.mark.parametrize("value", [0, 1, 5, -0.1, float("nan")])
@pytest.mark.parametrize("key", ["target_fpr", "prevalence"])
def test_a_target_that_is_not_a_fraction_is_refused(key, value):
    with pytest.raises(InputError, match="must be between 0 and 1"):
        write_simulated_run("run", {"a": draw_scores()}).retarget(**{key: value})
