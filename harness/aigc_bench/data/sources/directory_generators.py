"""Finds the generator's name on a folder's path: the most specific known one, or else the first."""

from collections.abc import Sequence
from typing import NamedTuple

from aigc_bench.data.lineages import (
    Match,
    is_known_generator,
    look_up_generator,
    normalise_generator_name,
)
from aigc_bench.data.names import REAL, normalise_name, parse_label
from aigc_bench.data.sources.directory_tree import (
    RENAME,
    DirectoryTree,
    is_plain_generator,
    is_real_source,
)
from aigc_bench.data.walk import Parts


class Generator(NamedTuple):
    name: str
    depth: int
    match: Match


class GeneratorNames:
    def __init__(self, folders: Sequence[Parts], tree: DirectoryTree) -> None:
        self.tree = tree
        self.known = {parts: self._known_generators(parts) for parts in folders}
        """The known generators on each path."""
        self._on_real_paths = {
            name for parts in folders if REAL in map(parse_label, parts) for name in parts
        }
        self._subjects = {
            name
            for parts, generators in self.known.items()
            if generators
            for name in self.tree.names(parts)
            if not look_up_generator(name)
        }
        self._generator_levels = {
            len(self.tree.names(parts[: generator.depth], len(self.tree.shared)))
            for parts, generators in self.known.items()
            for generator in generators
        }

    def _known_generators(self, parts: Parts) -> list[Generator]:
        found: list[Generator] = []
        for depth, name in enumerate(parts):
            if found and (version := self._with_version(parts, found[-1], depth)):
                found[-1] = version
            elif (match := look_up_generator(name)) and self._is_generator_here(parts, depth):
                found.append(Generator(name, depth, match))
        return found

    def _is_generator_here(self, parts: Parts, depth: int) -> bool:
        if parse_label(parts[depth]) or not is_known_generator(parts[depth]):
            return False
        if is_plain_generator(parts[depth]):
            return True
        # It is an everyday word, such as `firefly`.
        others = parts[len(self.tree.shared) : depth] + parts[depth + 1 :]
        if any(map(is_plain_generator, others)):
            return False
        if self.tree.siblings(parts, depth, "generator"):
            return True
        if any(map(is_known_generator, self.tree.names(parts[:depth]))):
            return False
        is_first = not self.tree.names(parts[:depth], len(self.tree.shared))
        return is_first and normalise_name(parts[depth]) not in self.tree.with_generator

    def _with_version(self, parts: Parts, family: Generator, depth: int) -> Generator | None:
        """The model that a folder names together with one above it, as `stable-diffusion/xl`."""
        if self.tree.names(parts[family.depth + 1 : depth]) or is_plain_generator(parts[depth]):
            return None
        name = f"{family.name}/{parts[depth]}"
        match = look_up_generator(name.replace("/", " "))
        if not (match and match.is_exact) or match.row == family.match.row:
            return None
        if parts[depth].isdecimal() and family.match.is_confirmed:
            return None
        return Generator(name, family.depth, match)

    def name(self, parts: Parts, label_depth: int | None, is_fake: bool) -> str:
        """A fake's generator, or a real's source."""
        known = self.known[parts]
        label = "" if label_depth is None else parts[label_depth]
        if self.tree.is_mapped(label) and self.tree.names((label,)):
            own = [generator for generator in known if generator.depth == label_depth]
            return (own or known)[0].name if known and is_fake else label
        if not is_fake:
            return known[0].name if known else self._other_name(parts, label_depth, is_fake)
        self._require_one_everyday_generator(parts)
        below_shared = [
            generator for generator in known if generator.depth >= len(self.tree.shared)
        ]
        if known:
            return self._most_specific(parts, below_shared or known)
        fine_tunes = [
            name
            for name in self.tree.names(parts, len(self.tree.shared))
            if look_up_generator(name)
        ]
        fine_tunes = [name for name in fine_tunes if not is_known_generator(name)]
        return next(iter(fine_tunes), "") or self._other_name(parts, label_depth, is_fake)

    def _require_one_everyday_generator(self, parts: Parts) -> None:
        """In `cats/firefly`, `firefly` is a subject only if other subjects stand beside it."""
        known = self.known[parts]
        if any(map(is_plain_generator, parts)):
            return
        for depth, name in enumerate(parts):
            is_passed_over = is_known_generator(name) and depth not in (g.depth for g in known)
            above = self.tree.names(parts[:depth], len(self.tree.shared))
            if (
                is_passed_over
                and above
                and not parse_label(name)
                and not self.tree.siblings(parts, depth, "other")
            ):
                one, other = f"as fakes by {above[0]}", f"as fakes by {name}"
                raise self.tree.two_readings(parts, one, other, RENAME)

    def _most_specific(self, parts: Parts, known: Sequence[Generator]) -> str:
        chosen = known[0]
        for other in known[1:]:
            if other.match.row == chosen.match.row or _is_family(other, of=chosen):
                continue
            if other.match.lineage != chosen.match.lineage and not _is_family(chosen, of=other):
                one, two = (f"as fakes by {each.name}" for each in (chosen, other))
                raise self.tree.two_readings(parts, one, two, RENAME)
            chosen = other
        self._require_numbering(parts, chosen)
        return chosen.name

    def _require_numbering(self, parts: Parts, generator: Generator) -> None:
        """`flux/2` is a second batch only if the numbers beside it are no versions."""
        number = "".join(parts[generator.depth + 1 : generator.depth + 2])
        if "/" in generator.name or not number.isdecimal():
            return
        version = look_up_generator(f"{generator.name} {number}")
        if not version or version.lineage == generator.match.lineage:
            return
        numbers = filter(str.isdecimal, self.tree.children[parts[: generator.depth + 1]])
        if all(int(n) and look_up_generator(f"{generator.name} {n}") for n in numbers):
            one, other = f"as batch {number} of {generator.name}", f"as {version.row}"
            raise self.tree.two_readings(parts, one, other, RENAME)

    def _other_name(self, parts: Parts, label_depth: int | None, is_fake: bool) -> str:
        """The first name below the label, or else above it. Known subjects are passed over."""
        start = len(self.tree.shared)
        if label_depth is None:
            sources = [] if is_fake else list(filter(is_real_source, parts))
            above, below = [], sources or self.tree.names(parts, start)
        else:
            above = self.tree.names(parts[:label_depth], start)
            below = self.tree.names(parts, label_depth + 1)
        if is_fake:
            level = len(above) if below else 0
            above, below = (
                [n for n in ns if n not in self._subjects] or ns for ns in (above, below)
            )
            if set(below) <= self._subjects and not set(above) <= self._subjects:
                below = []
            names = self.tree.names(parts, start)
            beside = [
                name
                for depth, name in enumerate(parts)
                if name in names and self.tree.siblings(parts, depth, "generator")
            ]
            if beside:
                return beside[0]
            candidates = [name for name in above + below if name not in self._subjects]
            levels = self._generator_levels
            if len(candidates) > 1 and (
                (levels and level not in levels and candidates[0] in names[level : level + 1])
                or (above and below and below[0] in self._on_real_paths)
            ):
                one, other = (f"as fakes by {name}" for name in candidates[:2])
                raise self.tree.two_readings(parts, one, other, RENAME)
        around = [
            name for name in self.tree.outer if is_known_generator(name) and not parse_label(name)
        ]
        if self._generator_levels:
            around = []
        own = self.tree.names(parts) if label_depth is None else []
        if label_depth is None and around and is_fake:
            below = []
        return next(iter(below + around + above + own), "")


def _is_family(family: Generator, of: Generator) -> bool:
    """Whether one name only begins the other, as `stable-diffusion` does `sdxl`."""
    return normalise_generator_name(of.name).startswith(normalise_generator_name(family.name))
