"""Popular classifiers from the Hugging Face hub, as presets of `classifier`."""

from typing import Any, ClassVar

from aigc_bench import About, ModelCard, ModelName
from aigc_bench_detectors.adapters import classes
from aigc_bench_detectors.adapters.classifier import Classifier
from aigc_bench_detectors.published.base import load_cards, strip_authors_claims


class HubPreset(Classifier):
    """A subclass declares its name. Its card's address gives the repository and the revision."""

    about: ClassVar[About] = About()
    skips_suite_window: ClassVar[bool] = True
    published_name: ClassVar[str]

    source: ModelName | None = None  # type: ignore[assignment]
    """A directory or a hub model, in place of the pinned revision."""
    generated: classes.Classes = 0
    """The generated class."""

    def get_model_revision(self) -> tuple[str, str | None]:
        if self.source:
            return self.source, None
        pinned: Any = load_cards()[self.published_name].checkpoint
        repository, revision = pinned.address.removeprefix("https://huggingface.co/").split(
            "/tree/"
        )
        return repository, revision

    def model_card(self) -> ModelCard:
        card = load_cards()[self.published_name]
        card = strip_authors_claims(card, "checkpoint") if self.source else card
        return card.model_copy(update={"trained_on": self.trained_on}) if self.trained_on else card


class SdxlDetector(HubPreset):
    """Organika/sdxl-detector: a tuned Swin."""

    published_name = "sdxl-detector"


class UmmMaybe(HubPreset):
    """umm-maybe/AI-image-detector: a tuned Swin."""

    published_name = "umm-maybe"


class Ateeqq(HubPreset):
    """Ateeqq/ai-vs-human-image-detector: a tuned SigLIP."""

    published_name = "ateeqq"


class Haywoodsloan(HubPreset):
    """haywoodsloan/ai-image-detector-deploy: a tuned SwinV2."""

    published_name = "haywoodsloan"
