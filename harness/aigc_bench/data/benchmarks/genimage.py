"""GenImage: `GENERATOR/[ARCHIVE DIRECTORY/]{train,val}/{ai,nature}/`, where `ai` is generated."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from aigc_bench.data.columns import is_equal, is_in, map_unique
from aigc_bench.data.lineages import get_canonical_generator
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder, find_split_in_path
from aigc_bench.data.sources.remote import ByHand

_GENERATORS = (
    *("ADM", "BigGAN", "glide", "Midjourney", "VQDM", "wukong"),
    *("stable_diffusion_v_1_4", "stable_diffusion_v_1_5"),
)
_DRIVE = ByHand(
    "Download the generators that you want from "
    "https://drive.google.com/drive/folders/1jGt10bwTbhEZuGXLyvrCuxOI0cBqQ1FS, and unpack each "
    "split zip with `7z x NAME.zip`; adding '*/val/*' unpacks only what is scored"
)


class GenImage(Benchmark):
    """ImageNet's classes by eight generators, each with its own ImageNet photographs."""

    card = BenchmarkCard(
        size="2.7 million images, about 100,000 of them in val; 24 to 228 GB a generator",
        licence="CC BY-NC-SA 4.0",
        citation="Zhu et al., GenImage, NeurIPS 2023",
        access="by hand, from Google Drive or Baidu",
        protocol="Papers train on Stable Diffusion 1.4, and give the mean accuracy on val.",
    )
    subsets = {
        "paper": Subset("val of every generator, and train of SD 1.4", [_DRIVE], (), _GENERATORS),
        "all": Subset("val and train of every generator", [_DRIVE], generators=_GENERATORS),
    }

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        generators = set(map(get_canonical_generator, _GENERATORS))
        classes = defaultdict(set)
        for entry in directories:
            classes[entry.names[:-1]].add(entry.names[-1])
        for entry in directories:
            ancestors, label = entry.names[:-1], entry.names[-1]
            if len(ancestors) < 2 or ancestors[-1] not in ("train", "val"):
                continue
            if (generator := get_canonical_generator(ancestors[-2])) not in generators:
                continue
            if find_split_in_path(entry.directory.parts[:-2]) not in ("", ancestors[-1]):
                continue
            # Elsewhere, a `nature` below a generator is a subject.
            is_its_archive = ancestors[-2].startswith("imagenet_") and label in ("ai", "nature")
            if is_its_archive or classes[ancestors] == {"ai", "nature"}:
                # The outer of the two directories has the generator's published name.
                name = next(n for n in ancestors[-3:-1] if get_canonical_generator(n) == generator)
                yield entry, Reading(label, name, ancestors[-1])

    def select_subset(self, table: pa.Table) -> pa.Table:
        if self.subset == "all":
            return table
        generators = map_unique(table["generator"], get_canonical_generator)
        is_train = is_equal(table, "split", "train")
        return table.filter(~is_train | is_in(generators, ["Stable Diffusion 1.4"]))
