"""The stored description of one detector in a run."""

from typing import Literal

from aigc_bench.plugins.model_card import InputRule, ModelCard
from aigc_bench.runs.records.base import Record
from aigc_bench.runs.records.cost import InferenceCost

Status = Literal["ok", "skipped", "failed", "partial"]


class ScoreMeaning(Record):
    name: str = "score"
    offset: float = 0
    factor: float = 1


class ValidationCheck(Record):
    """A fit's AUC on as many clean validation images as a test against 0.5 needed."""

    auc: float
    reals: int
    fakes: int
    beats_guessing: bool


class FitRecord(Record):
    """What a detector's training saw, and its fixed threshold."""

    threshold: float | None
    target_fpr: float | None
    threshold_reals: int
    threshold_from: Literal["val reals", "detector"] | None = None
    """`detector` is its own choice, which need not give `target_fpr`. None if not recorded."""
    seen_lineages: list[str]
    weights: dict[str, str]
    """The SHA-256 of each file in the detector's `weights()`."""
    setting_files: dict[str, str] = {}
    """The SHA-256 of each file or directory that a setting names, by the setting."""
    val_check: ValidationCheck | None = None

    @property
    def guessing_note(self) -> str:
        """Empty unless the fit's validation AUC is at chance level."""
        if (check := self.val_check) is None or check.beats_guessing:
            return ""
        return (
            f"the validation AUC of {check.auc:.2f} is not significantly above 0.5 (Mann-Whitney "
            f"test, {check.reals:,} real and {check.fakes:,} generated images). Train on more "
            "images, or with other settings."
        )


class DetectorRecord(FitRecord):
    name: str
    status: Status
    reason: str
    window: int | None
    key: str
    code: str
    seen_test_images: int
    """Test images that its training saw, or near duplicates of them."""
    own_generators: list[str]
    score_means: ScoreMeaning = ScoreMeaning()
    is_control: bool
    unscorable: list[str]
    unevaluated_attacks: dict[str, str] = {}
    """By attack, why it has no scores."""
    unseen_severities: list[str]
    views_computed: int
    views_reused: int = 0
    seconds_per_view: float | None
    cost: InferenceCost | None = None
    """None unless it is a torch model that scores in the harness."""
    devices: list[str] = []
    """The hardware that made its scores, which for gathered shards is not this machine's."""
    batch_sizes: list[int] = []
    warnings: list[str] = []
    """Whole sentences for the report's notes, such as that its scores depend on the batch."""
    card: ModelCard | None = None
    input: InputRule | None = None
    small_test_images: dict[str, int] = {}
    """By label, how many test images are under `input.smallest_side` as they reach it."""
    is_saved_model: bool = False
    """It brings its own `prepare` steps and threshold, whatever the suite's."""
    model_digest: str = ""
    """Of a saved model's directory."""
    skips_window: bool = False
    """It got its published input: the suite's `prepare` without the `window` step."""
