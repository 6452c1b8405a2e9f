"""The base class of published detectors: a model card, verified weights and a preprocessor."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import yaml
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import Batch, ExistingFile, InputRule, ModelCard, Portable
from aigc_bench.sdk import PluginError, Preprocessor, Runtime, fetch_pinned_file, is_pinned_file
from aigc_bench_detectors.models.hub import copy_file
from aigc_bench_detectors.models.logits import LogitDetector

if TYPE_CHECKING:
    import torch


@cache
def load_cards() -> dict[str, ModelCard]:
    """Keyed by `NAME` or `NAME/VARIANT`."""
    files = sorted(Path(__file__).with_name("cards").glob("*.yaml"), key=lambda file: file.name)
    entries = yaml.safe_load(b"\n".join(map(Path.read_bytes, files)))
    del entries["anchors"]
    return {name: ModelCard.model_validate(card) for name, card in entries.items()}


class DescribedPreprocessor(Protocol):
    def __call__(self, image: Image.Image) -> NDArray[Any]: ...

    def describe(self) -> InputRule: ...


class PublishedDetector(LogitDetector, Portable):
    """A subclass declares its name and preprocessor. Its card name selects weights and network."""

    skips_suite_window: ClassVar[bool] = True
    published_name: ClassVar[str]
    preprocessor: ClassVar[DescribedPreprocessor]
    has_bounded_memory: ClassVar[bool] = True

    checkpoint: ExistingFile | None = None
    """A file in the authors' layout. Unset, theirs is downloaded."""
    trained_on: list[str] = []
    """Lineages or generators that the weights were trained on, in place of the card's."""

    def get_card_name(self) -> str:
        variant = getattr(self, "variant", None)
        return f"{self.published_name}/{variant}" if variant else self.published_name

    def get_preprocessor(self) -> DescribedPreprocessor:
        return self.preprocessor

    def get_network_options(self) -> dict[str, Any]:
        """Keyword arguments for the network's builder."""
        return {}

    def get_overrides(self) -> dict[str, Path | None]:
        """For each file field of the card, checkpoint first, the user's file or None."""
        return {"checkpoint": self.checkpoint}

    def weights(self) -> Mapping[str, Path]:
        card, files = load_cards()[self.get_card_name()], {}
        for role, path in self.get_overrides().items():
            pinned, licence = getattr(card, role), card.terms if role == "checkpoint" else ""
            files[role if path else pinned.address] = path or fetch_pinned_file(pinned, licence)
        return files

    def model_card(self) -> ModelCard:
        card = load_cards()[self.get_card_name()]
        try:
            for role, path in self.get_overrides().items():
                if path and not is_pinned_file(path, getattr(card, role)):
                    card = strip_authors_claims(card, role)
        except PluginError:
            # The user's weights are unavailable, which `weights` reports.
            card = strip_authors_claims(card, "checkpoint")
        return card.model_copy(update={"trained_on": self.trained_on}) if self.trained_on else card

    def seen_lineages(self) -> Sequence[str]:
        return self.model_card().trained_on or ()

    def input_rule(self) -> InputRule:
        return self.get_preprocessor().describe()

    def bundle(self, directory: Path) -> dict[str, Any]:
        files = zip(self.get_overrides(), self.weights().values(), strict=True)
        copies = {role: copy_file(file, directory, role) for role, file in files}
        return {**copies, "trained_on": list(self.seen_lineages())}

    def can_be_forked(self) -> bool:
        return self.has_bounded_memory

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.published.networks import get_builder

        build = get_builder(self.get_card_name())
        self._network = build(runtime, *self.weights().values(), **self.get_network_options())

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [self.get_preprocessor()]

    def score(self, batch: Batch) -> "torch.Tensor":
        return self.score_with_gradients(batch)

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        return self._network(batch, self.get_preprocessor())


class OnFrozenBackbone(PublishedDetector):
    """A published detector whose checkpoint excludes its frozen backbone."""

    backbone: ExistingFile | None = None
    """The frozen backbone's weights file. Unset, it is downloaded."""

    def get_overrides(self) -> dict[str, Path | None]:
        return super().get_overrides() | {"backbone": self.backbone}


def strip_authors_claims(card: ModelCard, role: str) -> ModelCard:
    """Removes the card's fields that hold only for the authors' file."""
    warning = f"Its {role} is a local file that no checksum shows to be the authors'."
    caveat = f"{card.caveat} {warning}".strip()
    changes: dict[str, Any] = {role: None, "known_outputs": [], "published": [], "caveat": caveat}
    if role == "checkpoint":
        changes |= {"trained_on": None, "training_data": ""}
    return card.model_copy(update=changes)
