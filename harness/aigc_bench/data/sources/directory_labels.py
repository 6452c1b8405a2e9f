"""Infers each directory's label, generator and split from the names on its path, in any order.

docs/data.md has the rules as a table. Where two readings remain, an error names both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from aigc_bench.data.names import FAKE, REAL, UNLABELLED, normalise_name, parse_label, resolve_label
from aigc_bench.data.sources.directory_generators import GeneratorResolver
from aigc_bench.data.sources.directory_tree import (
    MASKS,
    DirectoryTree,
    filter_free_names,
    is_real_source,
    is_unambiguous_label,
    parse_directory_split,
)
from aigc_bench.data.walk import Parts
from aigc_bench.io.errors import InputError
from aigc_bench.plugins.source import Source

_MAP_REMEDY = "Map the name that counts with --labels NAME=real or NAME=fake"


@dataclass(frozen=True)
class Reading:
    """The manifest values that all images of one directory share."""

    label: str
    """`real`, `fake`, another label word, or a name that the user's `labels` map."""
    generator: str = ""
    """For real images, their source, or the generator that they are paired with."""
    split: str = ""
    lineage: str = ""
    paired: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Further columns, for a suite's `slices`."""
    group_of: Callable[[str], str] | None = None
    """Maps an image's file name to its group."""


class UnlabelledError(InputError):
    """No directory name gives a label."""


class NoLabelsError(UnlabelledError):
    """No other directory of the tree has a label either."""


class DirectoryLabelReader:
    """Reads the directories of one tree. `outer` ends with the name of its root."""

    def __init__(self, directories: Sequence[Parts], outer: Parts, source: Source) -> None:
        self.tree = DirectoryTree(directories, outer, source)
        self.source, self.root, self.shared_depth = source, outer[-1], self.tree.shared_depth
        self._resolver = GeneratorResolver(directories, self.tree)
        self._generators = self._resolver.known
        # Above both classes, a label word that all directories share is only a wrapper: `ai/`.
        has_both_classes = any(map(self._is_beside_other_class, directories))
        self._wrapper_depth = self.shared_depth if has_both_classes else 0
        self._label_depths = {parts: list(self._find_label_depths(parts)) for parts in directories}
        self._labels_below_generator: dict[Parts, set[str | None]] = defaultdict(set)
        for parts, depths in self._label_depths.items():
            label = parse_label(parts[depths[0]]) if depths else None
            for generator in self._generators[parts]:
                if not depths or generator.depth < depths[0]:
                    self._labels_below_generator[parts[: generator.depth + 1]].add(label)
        self._has_labelled_directory = any(
            self.has_label_name(parts) or self._generators[parts] or any(map(is_real_source, parts))
            for parts in directories
        )

    def has_label_name(self, parts: Parts) -> bool:
        return bool(self._label_depths[parts]) or any(map(self.tree.is_mapped, parts))

    def read(self, parts: Parts, stated_label: str = "") -> Reading:
        """`stated_label`, from a label file, acts as a label directory at the end of the path."""
        label, depth = (stated_label, len(parts)) if stated_label else self._infer_label(parts)
        meaning = self.source.label or stated_label or resolve_label(label, self.source.labels)
        generator = ""
        if meaning in (REAL, FAKE) and not self.source.generator:
            generator = self._resolver.resolve(parts, depth, is_fake=meaning == FAKE)
        return Reading(
            label, generator, self.source.split or self._infer_split(parts, stated_label)
        )

    def _is_beside_other_class(self, parts: Parts) -> bool:
        return any(
            self.tree.count_siblings(parts, depth, FAKE)
            or (is_unambiguous_label(name) and self.tree.count_siblings(parts, depth, "generator"))
            for depth, name in enumerate(parts)
            if depth >= self.shared_depth and parse_label(name) == REAL
        )

    def _find_label_depths(self, parts: Parts) -> Iterator[int]:
        """Yields the depths of the label words on a path, except those that are subjects there."""
        for depth, name in enumerate(parts[self._wrapper_depth :], self._wrapper_depth):
            if is_unambiguous_label(name) or (
                parse_label(name) and self._is_label_at(parts, depth)
            ):
                yield depth

    def _is_label_at(self, parts: Parts, depth: int) -> bool:
        """Decides for a word that can also be a subject, such as `nature`."""
        tree, label, start = self.tree, parse_label(parts[depth]), self._wrapper_depth
        is_subject_elsewhere = normalise_name(parts[depth]) in tree.names_on_label_paths
        if tree.count_siblings(parts, depth, FAKE if label == REAL else REAL):
            # Beside its opposite it is a label, unless the two are subjects among others.
            return not (is_subject_elsewhere and tree.count_siblings(parts, depth, "other"))
        if any(map(is_unambiguous_label, parts[start:])) or any(
            map(parse_label, parts[start:depth])
        ):
            return False
        if label == FAKE:
            is_shared = depth < self.shared_depth
            return not any(map(is_real_source, parts)) and (is_shared or not is_subject_elsewhere)
        if self._generators[parts] or is_subject_elsewhere:
            return False
        is_at_top = not tree.get_free_names(parts[:depth]) and not parse_label(self.root)
        return is_at_top or bool(tree.count_siblings(parts, depth, "generator"))

    def _infer_label(self, parts: Parts) -> tuple[str, int | None]:
        """Returns the name that gives the label, and its depth if it is a label word or mapped."""
        depths, root = self._label_depths[parts], self.root
        if mapped := [depth for depth, name in enumerate(parts) if self.tree.is_mapped(name)]:
            depth = next((depth for depth in mapped if depth >= self.shared_depth), mapped[-1])
            return parts[depth], depth
        if MASKS in map(normalise_name, parts[self.shared_depth : min(depths, default=None)]):
            return MASKS, None
        if self.source.label:
            return self.source.label, min(depths, default=None)
        if depths:
            self._reject_conflicting_labels(parts, depths)
            return parts[depths[0]], depths[0]
        if self.tree.is_mapped(root):
            return root, None
        if label := self._infer_label_from_names(parts):
            return label, None
        if parse_label(root) and not self._has_labelled_directory:
            return root, None
        if len(parts) == self.shared_depth and self.tree.has_several:
            # A download's top directory may contain a banner or a sample sheet.
            return UNLABELLED, None
        if root_label := parse_label(root):
            first = f"as {root_label}, like the top directory {root}"
            second = "as something else, since other directories have labels of their own"
            remedy = f"Pass --labels {root}={root_label}, map the directory itself"
            raise self.tree.build_ambiguity_error(parts, first, second, remedy)
        has_labels = self._has_labelled_directory or self.source.labels
        raise (UnlabelledError if has_labels else NoLabelsError)(
            f"{self.source.path}: no directory name says whether the images in "
            f"{'/'.join(parts) or root} are real or generated. Put images in real/ and "
            "fake/GENERATOR/, map names with --labels NAME=real,OTHER=fake, name a table's label "
            "column with --columns label=NAME, or write a manifest."
        )

    def _reject_conflicting_labels(self, parts: Parts, depths: Sequence[int]) -> None:
        names = {parse_label(parts[depth]): parts[depth] for depth in depths}
        if REAL in names and FAKE in names:
            first, second = (f"as {label}, by {names[label]}/" for label in (REAL, FAKE))
            raise self.tree.build_ambiguity_error(parts, first, second, _MAP_REMEDY)
        if parse_label(parts[depths[0]]) != REAL or normalise_name(parts[depths[0]]) == "0real":
            return
        # Paired real images are siblings of generated ones, all of which are labelled too.
        for generator in self._generators[parts]:
            labels = self._labels_below_generator[parts[: generator.depth + 1]]
            if generator.depth < depths[0] and (FAKE not in labels or None in labels):
                first = f"as real images paired with {generator.name}"
                raise self.tree.build_ambiguity_error(parts, first, "as a subject", _MAP_REMEDY)

    def _infer_label_from_names(self, parts: Parts) -> str:
        """Without a label word, a known generator means fake and a photo dataset means real."""
        sources = [depth for depth, name in enumerate(parts) if is_real_source(name)]
        prefixed = [depth for depth in sources if parts[depth].lower().startswith("real")]
        words = {d: parse_label(name) for d, name in enumerate(parts) if d >= self._wrapper_depth}
        if generators := self._generators[parts]:
            label, reading = FAKE, f"as generated by {generators[0].name}"
            if self._labels_below_generator[parts[: generators[0].depth + 1]] & {REAL, FAKE}:
                if len(parts) == self.shared_depth:
                    return ""
                second = "as unlabelled, since its siblings have labels"
                raise self.tree.build_ambiguity_error(parts, reading, second, _MAP_REMEDY)
            conflicts = prefixed + [depth for depth in words if words[depth] == REAL]
        else:
            last = filter_free_names(parts)[-1:]
            sources = [depth for depth in sources if depth in prefixed or [parts[depth]] == last]
            if not any(self._is_real_source_at(parts, depth) for depth in sources):
                return ""
            label, reading = REAL, f"as real images from {parts[sources[0]]}"
            conflicts = [depth for depth in words if words[depth] == FAKE]
        for depth in conflicts:
            if not self._is_subject_at(parts, depth):
                second = f"as {REAL if label == FAKE else FAKE}, by {parts[depth]}/"
                raise self.tree.build_ambiguity_error(parts, reading, second, _MAP_REMEDY)
        if parse_label(self.root) not in (None, label) and not self._has_other_label(label):
            first, second = f"as {label}, by its name", f"like the top directory {self.root}"
            raise self.tree.build_ambiguity_error(parts, first, second, _MAP_REMEDY)
        return label

    def _has_other_label(self, label: str) -> bool:
        return any(self._label_depths.values()) or any(
            generators if label == REAL else not generators and any(map(is_real_source, parts))
            for parts, generators in self._generators.items()
        )

    def _is_subject_at(self, parts: Parts, depth: int) -> bool:
        if normalise_name(parts[depth]) in self.tree.names_on_label_paths:
            return True
        if parse_label(parts[depth]):
            return bool(self.tree.count_siblings(parts, depth, "other"))
        return depth < self.shared_depth and self.tree.has_several

    def _is_real_source_at(self, parts: Parts, depth: int) -> bool:
        """`coco` names photographs, but `mine/coco` may be generated from its prompts."""
        tree, name = self.tree, normalise_name(parts[depth])
        return any(tree.count_siblings(parts, depth, kind) for kind in ("generator", FAKE)) or not (
            name in tree.names_on_label_paths or name in tree.names_on_generator_paths
        )

    def _infer_split(self, parts: Parts, stated_label: str) -> str:
        depths = [depth for depth, name in enumerate(parts) if parse_directory_split(name)]
        root_split = parse_directory_split(self.root)
        for depth in [
            d for d in depths if normalise_name(parts[d]) == "train" and not stated_label
        ]:
            # Among subjects, with no other split as a sibling, `train` may be the vehicle.
            counts = (self.tree.count_siblings(parts, depth, k) for k in ("other", REAL, FAKE))
            if any(counts) and not self.tree.count_siblings(parts, depth, "split"):
                if len(depths) == 1 and not root_split:
                    readings = "as the train split", "as pictures of trains"
                    remedy = "Rename it to training/ or trains/"
                    raise self.tree.build_ambiguity_error(parts, *readings, remedy)
                depths.remove(depth)
        # A split that every directory shares may be a wrapper's name, such as that of `test.zip`.
        depths = [depth for depth in depths if depth >= self.shared_depth] or depths
        splits = list(dict.fromkeys(parse_directory_split(parts[depth]) for depth in depths))
        if len(splits) > 1:
            raise self.tree.build_ambiguity_error(parts, f"as {splits[0]}", f"as {splits[1]}")
        return splits[0] if splits else root_split
