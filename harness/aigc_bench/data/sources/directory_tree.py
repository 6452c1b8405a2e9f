"""Classifies the names in a directory tree.

A word can be a label or a generator in one position and a subject in another, so each name is
classified in the context of its siblings and the rest of the tree.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import dropwhile

from aigc_bench.data.lineages import is_known_generator
from aigc_bench.data.names import map_label, normalise_name, parse_label, parse_split, resolve_label
from aigc_bench.data.walk import Parts, get_common_prefix
from aigc_bench.io.errors import InputError
from aigc_bench.plugins.source import Source

MASKS = "masks"
_WRAPPER = re.compile(r"(shard|part|chunk|data|images?|imgs)?[-_ ]?\d*|part-\d+-.*|\d+-of-\d.*")
_REAL_SOURCE = re.compile(
    r"real[_ -].*|(imagenet|lsun.?(bedroom)?|(ms.?)?coco|raise.?(1k)?|laion|ffhq|celeba.?(hq)?)"
)
_SPLIT_FRAGMENT = re.compile(r"test|val|hold.?out|dev")
# Labels and generators whose names can also be an image's subject.
_AMBIGUOUS_LABELS = {"nature", "ai", "artificial"}
_AMBIGUOUS_GENERATORS = {
    *("blip", "capybara", "chameleon", "chroma", "deepfake", "firefly", "guided", "hourglass"),
    *("infinity", "lens", "mae", "mage", "muse", "nanobanana", "ovis", "reve", "san", "sana"),
    "wan",
}


@lru_cache(maxsize=2**14)
def parse_directory_split(name: str) -> str:
    """Also accepts a trailing number, as in `train-0001`."""
    return parse_split(re.sub(r"[-_ ]?\d+$", "", name)) or ""


@lru_cache(maxsize=2**14)
def is_structural(name: str) -> bool:
    """True for a split, or a directory such as `images` that only wraps others."""
    return bool(parse_directory_split(name) or _WRAPPER.fullmatch(name.lower()))


def is_unambiguous_label(name: str) -> bool:
    return bool(parse_label(name)) and normalise_name(name) not in _AMBIGUOUS_LABELS


def is_unambiguous_generator(name: str) -> bool:
    is_ambiguous = normalise_name(name) in _AMBIGUOUS_GENERATORS
    return is_known_generator(name) and not is_ambiguous and not parse_label(name)


def is_real_source(name: str) -> bool:
    return bool(_REAL_SOURCE.fullmatch(name.lower())) and not parse_label(name)


def filter_free_names(parts: Parts) -> list[str]:
    """Keeps the names that may be a generator, a source of real images or a subject."""
    return [name for name in parts if not (is_structural(name) or parse_label(name))]


class DirectoryTree:
    """The directories that contain images. `outer` ends with the name of their root."""

    def __init__(self, directories: Sequence[Parts], outer: Parts, source: Source) -> None:
        self.outer, self.source = outer, source
        self.shared_depth = len(get_common_prefix(directories))
        self.has_several = len(set(directories)) > 1
        self.children: dict[Parts, set[str]] = defaultdict(set)
        for parts in directories:
            for depth, name in enumerate(parts):
                self.children[parts[:depth]].add(name)
        self._kind_counts = {
            parent: Counter(map(self._classify, names)) for parent, names in self.children.items()
        }

        def collect_names(predicate: Callable[[str], bool]) -> set[str]:
            paths = {parts[self.shared_depth :] for parts in directories}
            return {
                normalise_name(n) for parts in paths if any(map(predicate, parts)) for n in parts
            }

        self.names_on_label_paths = collect_names(is_unambiguous_label)
        self.names_on_generator_paths = collect_names(is_unambiguous_generator) | {
            normalise_name(name)
            for parts in directories
            for name in list(dropwhile(lambda name: not is_known_generator(name), parts))[1:]
        }

    def count_siblings(self, parts: Parts, depth: int, kind: str) -> int:
        return self._kind_counts[parts[:depth]][kind] - (self._classify(parts[depth]) == kind)

    def _classify(self, name: str) -> str:
        if label := resolve_label(name, self.source.labels):
            return label
        if is_unambiguous_generator(name):
            return "generator"
        if parse_directory_split(name) or _SPLIT_FRAGMENT.search(name.lower()):
            return "split"
        return "wrapper" if is_structural(name) or normalise_name(name) == MASKS else "other"

    def is_mapped(self, name: str) -> bool:
        return bool(map_label(name, self.source.labels))

    def get_free_names(self, parts: Parts) -> list[str]:
        """Applies `filter_free_names` below the prefix that all directories share."""
        return filter_free_names(parts[self.shared_depth :])

    def build_ambiguity_error(
        self, parts: Parts, first: str, second: str, remedy: str = "Rename one directory"
    ) -> InputError:
        return InputError(
            f"{self.source.path}: the directory {'/'.join(parts) or self.outer[-1]} can be read in "
            f"two ways: {first}, or {second}. {remedy}, or write a manifest."
        )
