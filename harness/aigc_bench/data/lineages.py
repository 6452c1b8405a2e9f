"""Maps generators to lineages: families of generators that share a decoder."""

import csv
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import is_equal, map_unique, set_column
from aigc_bench.data.csv_file import read_csv
from aigc_bench.data.names import EMPTY_CELLS, FAKE, normalise_name
from aigc_bench.io.files import read_text

UNKNOWN = "unknown:"
UNCONFIRMED = "?"
"""The suffix of a lineage that is likely but not confirmed, as in `sd_vae?`."""
# Suffixes that select a size, a speed or a task, and do not change the decoder.
_VARIANT = re.compile(
    r"turbo|lightning|lcm|fast|full|base|refiner|small|medium|large|lite|ultra|dev|schnell|pro|"
    r"preview|decoder|distilled|diffusers|finetuned?|lora|controlnet|inpaint(ing)?|t2i|i2i|txt2img|"
    r"img2img|fp\d+|bf16|\d+[bm]|256|512|768|1024|px|0"
)
_WORD = re.compile(r"t2i|i2i|txt2img|img2img|fp\d+|bf16|\d+[bm](?![a-z])|\d+|[^\W\d_]+")


@dataclass(frozen=True)
class Match:
    """The lineage table's row for a generator name."""

    row: str
    lineage: str
    is_confirmed: bool
    is_exact: bool
    """False if the name has a suffix that the table does not know, as a fine-tune's does."""


@cache
def load_lineage_table() -> list[dict[str, str]]:
    """An alias that ends in * is a prefix: `sdxl*` matches `sdxl-anime`."""
    return list(csv.DictReader(read_text(Path(__file__).with_suffix(".csv")).splitlines()))


@cache
def _index_generators() -> dict[str, tuple[dict[str, str], bool]]:
    """Each normalised name's row, and whether the name is a prefix."""
    return {
        normalise_name(name): (row, name.endswith("*"))
        for row in load_lineage_table()
        for name in filter(None, (row["generator"], *row["aliases"].split("|")))
    }


@cache
def _index_lineages() -> dict[str, str]:
    return {normalise_name(row["lineage"]): row["lineage"] for row in load_lineage_table()}


def normalise_generator_name(name: str) -> str:
    """One spelling of `Stable Diffusion v1.5` and `sd15`."""
    return re.sub(r"v(?=\d)", "", normalise_name(name).replace("stablediffusion", "sd"))


@lru_cache(maxsize=2**14)
def look_up_generator(generator: str) -> Match | None:
    """The row for the longest known prefix of the name, with or without a hub owner."""
    matches = [_match_prefix(name) for name in (generator, generator.rpartition("/")[2])]
    return max(filter(None, matches), key=lambda match: match.is_exact, default=None)


def _match_prefix(name: str) -> Match | None:
    words = _WORD.findall(unicodedata.normalize("NFKC", name[:200]).casefold())
    index = _index_generators()
    for length in range(len(words), 0, -1):
        prefix, suffix = "".join(words[:length]), words[length:]
        # `imagenv4` is tokenised as `imagenv`, `4`.
        if suffix and suffix[0].isdecimal():
            prefix = prefix.removesuffix("v")
        if not (entry := index.get(prefix) or index.get(normalise_generator_name(prefix))):
            continue
        row, is_prefix = entry
        extra = [word for word in suffix if word != "v" and not _VARIANT.fullmatch(word)]
        if not extra:
            return Match(row["generator"], row["lineage"], row["confirmed"] == "yes", True)
        if is_prefix and row["lineage"].startswith(UNKNOWN):
            return Match(row["generator"], row["lineage"], False, "".join(extra).isdecimal())
        # A new version of an open model may have a new decoder.
        if is_prefix and not (extra[0].isdecimal() and extra[0] in suffix[:2]):
            return Match(row["generator"], row["lineage"], False, False)
    return None


def is_known_generator(name: str) -> bool:
    return (match := look_up_generator(name)) is not None and match.is_exact


def get_canonical_generator(name: str) -> str:
    """One name for all aliases of a generator: its row in the table, or its normalised name."""
    match = look_up_generator(name)
    return match.row if match and match.is_exact else normalise_name(name)


def get_lineage(generator: str) -> str:
    """The generator's lineage in the built-in table, or `unknown:NAME`."""
    return Lineages({}).look_up(generator)


def resolve_lineage(name: str) -> str:
    """The built-in table's lineage for the name of a generator or of a lineage."""
    if normalise_name(name) not in _index_lineages() and look_up_generator(name):
        return get_lineage(name)
    return Lineages({}).normalise(name)


class Lineages:
    """The built-in table with a suite's `lineages`. Case and punctuation are ignored."""

    def __init__(self, overrides: Mapping[str, str] | Path) -> None:
        """A path names a CSV file with `generator`, `lineage` and optionally `aliases`."""
        if isinstance(overrides, Path):
            rows = read_csv(read_text(overrides), str(overrides), ("generator", "lineage"))
            overrides = {
                name: row["lineage"]
                for row in rows.to_pylist()
                for name in (row["generator"], *row.get("aliases", "").split("|"))
                if name not in EMPTY_CELLS and row["lineage"] not in EMPTY_CELLS
            }
        self.overridden = list(overrides)
        self._overrides = {normalise_name(name): lineage for name, lineage in overrides.items()}
        self._spellings = dict(_index_lineages())

    def normalise(self, lineage: str) -> str:
        """One spelling for each lineage, so that `SD-VAE` is `sd_vae`."""
        lineage = unicodedata.normalize("NFC", lineage.removesuffix(UNCONFIRMED))
        # A stored `unknown:NAME` follows the table once NAME is added to it.
        is_new = lineage.startswith(UNKNOWN) and normalise_name(lineage) not in self._spellings
        if is_new and (match := look_up_generator(lineage.removeprefix(UNKNOWN))):
            return match.lineage
        return self._spellings.setdefault(normalise_name(lineage), lineage)

    def look_up(self, generator: str) -> str:
        match = look_up_generator(generator)
        return match.lineage if match else self._format_unknown(generator)

    def apply(self, images: pa.Table) -> tuple[pa.Table, set[str]]:
        """Sets `lineage` from the suite, else the data, else the table. Real images have none.

        Also returns the generators whose lineage is not confirmed.
        """
        is_fake = is_equal(images, "label", FAKE)
        keys = pc.binary_join_element_wise(images["generator"], images["lineage"], "\0")
        pairs = {
            key: key.split("\0")[:2] for key in sorted(keys.filter(is_fake).unique().to_pylist())
        }
        own = {k: n for k, (_, n) in pairs.items() if normalise_name(n) not in ("", "unknown")}
        # A lineage on any of a generator's rows applies to its rows that have none.
        defaults = {normalise_name(pairs[key][0]): own[key] for key in own if pairs[key][0]}
        resolved, unconfirmed = {}, set()
        for key, (generator, _) in pairs.items():
            stated = own.get(key) or defaults.get(normalise_name(generator), "")
            lineage = self.normalise(stated) if stated else self.look_up(generator)
            resolved[key] = self._get_override(generator) or lineage
            if not self._is_confirmed(generator, stated):
                unconfirmed.add(generator)
        column = pc.if_else(is_fake, map_unique(keys, lambda key: resolved.get(key, "")), "")
        return set_column(images, "lineage", column), unconfirmed

    def match_training_name(self, name: str, pairs: Collection[tuple[str, str]]) -> set[str]:
        """The lineages that training on `name`, a generator or a lineage, makes seen.

        `pairs` holds the data's generators with their lineages. The result is empty if `name` is
        in neither the data, the suite's `lineages` nor the table.
        """
        lineage = resolve_lineage(name)
        generator = get_canonical_generator(name.removeprefix(UNKNOWN))
        is_listed = normalise_name(lineage) in _index_lineages() or name.startswith(UNKNOWN)
        seen = {lineage} if is_listed else set()
        for other, assigned in (*pairs, *((n, self._get_override(n)) for n in self.overridden)):
            # The data's own word for another built-in lineage corrects the table. Any other
            # remapping only renames the generator's lineage, and the training still covers it.
            is_renamed = self._get_override(other) or assigned not in _index_lineages().values()
            if assigned and (
                normalise_name(assigned) == normalise_name(lineage)
                or get_canonical_generator(other) == generator
                or (is_renamed and is_known_generator(other) and self.look_up(other) == lineage)
            ):
                seen.add(assigned)
        return seen

    def _get_override(self, generator: str) -> str:
        lineage = self._overrides.get(normalise_name(generator), "")
        if normalise_name(lineage) == "unknown":
            return self._format_unknown(generator)
        return lineage and self.normalise(lineage)

    def _is_confirmed(self, generator: str, stated: str) -> bool:
        if override := self._overrides.get(normalise_name(generator)):
            return not override.endswith(UNCONFIRMED)
        match = look_up_generator(generator)
        # `data index` copies the table into a manifest, and a copy confirms nothing.
        if match and self.normalise(stated or match.lineage) == match.lineage:
            return match.is_confirmed and not stated.endswith(UNCONFIRMED)
        return not stated.endswith(UNCONFIRMED)

    def _format_unknown(self, generator: str) -> str:
        name = UNKNOWN + (unicodedata.normalize("NFC", generator.lower()) or "unnamed")
        return self._spellings.setdefault(normalise_name(name), name)
