"""Community Forensics: Parquet with `image_data`, `label`, `model_name` and `architecture`.

Real images carry the name of their paired generator, so only `label` gives the class.
"""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import map_unique, set_column
from aigc_bench.data.lineages import UNCONFIRMED, UNKNOWN, get_lineage
from aigc_bench.data.names import FAKE, REAL, normalise_name
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.layout import Shard, apply_label_names
from aigc_bench.data.sources.remote import HubFiles

_SPLITS = {"systematic": "train", "manual": "train", "commercial": "train"}
_SPLITS |= {"publiceval": "test", "compeval": "test"}
# Most of its latent diffusion models are fine-tunes of Stable Diffusion.
_BY_ARCHITECTURE = {"latdiff": "sd_vae" + UNCONFIRMED, "pixdiff": "pixel_unet" + UNCONFIRMED}
_BY_ARCHITECTURE |= {"gan": UNKNOWN + "gan"}
_EVAL_REVISION = "7d4a74a88d2cac93b513c0853bf92c260eaceea0"
_EVAL = HubFiles("OwensLab/CommunityForensics-Eval", ("*CompEval*.parquet",), _EVAL_REVISION)
_SMALL = HubFiles("OwensLab/CommunityForensics-Small", ("data/*.parquet",))


class CommunityForensicsEval(Benchmark):
    """Community Forensics' evaluation set: 21 open and commercial generators with real pairs."""

    card = BenchmarkCard(
        size="51,836 images; 206 GB",
        licence="CC BY-NC-SA 4.0",
        citation="Park and Owens, Community Forensics, CVPR 2025",
        access="open, on the Hugging Face hub",
        protocol="Papers give the mean AP and accuracy over generators.",
    )
    subsets = {"paper": Subset("the split CompEval", [_EVAL], counts={"path": 51_836})}

    @classmethod
    def read_shard(cls, shard: Shard) -> pa.Table | None:
        if not {"image_data", "model_name", "real_source", "label"} <= shard.columns:
            return None
        table = apply_label_names(shard.table, REAL, FAKE)
        table = table.rename_columns({"model_name": "generator"})
        words = re.split(r"[/._-]", "/".join(shard.names[-2:]))
        default = next(filter(None, (_SPLITS.get(normalise_name(word)) for word in words)), "")
        splits = map_unique(table["split"], lambda n: _SPLITS.get(normalise_name(n), n or default))
        table = set_column(table, "split", splits)
        if "architecture" not in table.column_names:
            return table
        kinds = pc.binary_join_element_wise(table["architecture"], table["generator"], "\n")
        return set_column(table, "lineage", map_unique(kinds, _infer_lineage))


def _infer_lineage(kind: str) -> str:
    """Empty for a model that the lineage table knows."""
    architecture, model = kind.split("\n", 1)
    is_unknown = get_lineage(model).startswith(UNKNOWN)
    return _BY_ARCHITECTURE.get(normalise_name(architecture), "") if is_unknown else ""


class CommunityForensicsSmall(CommunityForensicsEval):
    """A part of Community Forensics' training set, from thousands of generators."""

    card = replace(
        CommunityForensicsEval.card,
        size="about 556,000 images; 278 GB; train only",
        protocol="Papers train on it, and test on community-forensics-eval.",
    )
    subsets = {"paper": Subset("the whole training set", [_SMALL])}
