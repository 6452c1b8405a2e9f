"""ITW-SM: `0_real/`, `1_fake/`, and a `metadata.csv` that names each image's platform."""

import pyarrow.compute as pc

from aigc_bench.data.columns import is_in, set_column
from aigc_bench.data.csv_file import read_csv
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.remote import HubFiles
from aigc_bench.data.sources.tree import Tree, normalise_paths
from aigc_bench.plugins.source import Listing

_COLUMNS = ("file_name", "label", "target", "platform")


class ItwSm(Benchmark):
    """Real and generated images from Facebook, Instagram, LinkedIn and X."""

    card = BenchmarkCard(
        size="5,000 real and 5,000 generated images; test only",
        licence="research only",
        citation="Konstantinidou et al., Navigating the Challenges of AI-Generated Image "
        "Detection in the Wild, MAD 2026, doi 10.1145/3810988.3812665",
        access="gated, on the Hugging Face hub: needs approved access and `hf auth login`",
        protocol="Papers give one AUC. `slices: [platform]` gives one for each platform.",
    )
    subsets = {
        "paper": Subset(
            "the whole test set", [HubFiles("dkarageo/itw-sm")], counts={"path": 10_000}
        )
    }

    @classmethod
    def read_label_files(cls, tree: Tree) -> Listing | None:
        for directory, name in tree.find_files("metadata.csv"):
            # Compared as bytes: another dataset's file may have any encoding.
            header = directory.read_bytes(name)[:999].partition(b"\n")[0]
            if not all(column.encode() in header for column in _COLUMNS):
                continue
            images = tree.list_images_below(directory.parts)
            classes = pc.replace_substring_regex(images["name"], "/.*", "")
            if (is_labelled := is_in(classes, ("0_real", "1_fake"))).any():
                rows = read_csv(directory.text(name), directory.shown + name, _COLUMNS)
                indices = pc.index_in(images["name"], normalise_paths(rows["file_name"]))
                table = set_column(images.drop_columns("name"), "label", classes)
                table = set_column(table, "platform", rows["platform"].take(indices))
                return Listing(set_column(table, "split", "test").filter(is_labelled))
        return None
