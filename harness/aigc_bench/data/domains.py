"""Infers each image's domain, for cross-domain slices."""

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import count_values, map_unique
from aigc_bench.data.names import EXTRA, FAKE, REAL
from aigc_bench.data.walk import get_common_prefix


def infer_domains(images: pa.Table) -> pa.Array:
    """A `domain` column; else top-level directories with both classes; else `generator`."""
    if EXTRA + "domain" in images.column_names:
        domains = images[EXTRA + "domain"]
    else:
        parents = pc.replace_substring_regex(images["path"], "/?[^/]*$", "")
        depth = len(get_common_prefix([path.split("/") for path in parents.unique().to_pylist()]))
        domains = map_unique(parents, lambda path: "".join(path.split("/")[depth : depth + 1]))
        pairs = count_values(pa.table({"top": domains, "label": images["label"]}), "top", "label")
        if sum(label == REAL and (name, FAKE) in pairs for name, label in pairs) < 2:
            domains = images["generator"]
    return map_unique(domains, lambda name: name or "unnamed")
