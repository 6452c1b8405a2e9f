"""The names that datasets use for labels, splits and columns, and how names are compared."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

REAL, FAKE, TAMPERED, UNLABELLED = "real", "fake", "tampered", "unlabelled"
EXTRA = "column:"
"""Prefix of user-defined columns, which keeps them from colliding with the manifest's."""
PAIRED_SEPARATOR = "|"
EMPTY_CELLS = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None"})
"""What R, pandas, spreadsheets and databases write for a missing value."""
PATH_COLUMN_NAMES = (
    *("path", "filename", "filepath", "file", "image", "imagepath", "imagename", "imagefile"),
    *("img", "imgpath", "imgname", "relpath", "relativepath"),
)
"""Names of a column of image paths, as `normalise_name` returns them."""

_LABELS = {
    **dict.fromkeys(("real", "reals", "0real", "realimages"), REAL),
    **dict.fromkeys(("nature", "authentic", "genuine"), REAL),
    **dict.fromkeys(("fake", "fakes", "1fake", "fakeimages", "ai", "aiimages"), FAKE),
    **dict.fromkeys(("aigenerated", "generated", "synthetic", "fullsynthetic", "artificial"), FAKE),
    **{name: name for name in (TAMPERED, UNLABELLED)},
}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Removes letter case, punctuation and differences of Unicode form."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def normalise_path(path: str) -> str:
    """Returns the NFC form with forward slashes: `.\\a\\b.png` becomes `a/b.png`."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def parse_label(name: str) -> str | None:
    return _LABELS.get(normalise_name(name))


def map_label(name: str, labels: Mapping[str, str]) -> str | None:
    """Looks up a label value or a directory name in the user's `labels` mapping."""
    # Exact spellings take precedence, because -1 and 1 are equal without their punctuation.
    for key, label in labels.items():
        # pandas writes an integer column as 1.0 once one of its cells is empty.
        if name.lower() in (key.lower(), f"{key}.0"):
            return label
    for key, label in labels.items():
        if normalise_name(key) == normalise_name(name) and not normalise_name(key).isdecimal():
            return label
    return None


def resolve_label(name: str, labels: Mapping[str, str]) -> str | None:
    return map_label(name, labels) or parse_label(name)


def parse_split(name: str) -> str | None:
    return _SPLITS.get(normalise_name(name))
