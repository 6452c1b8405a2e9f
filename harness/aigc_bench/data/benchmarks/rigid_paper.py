"""The RIGID paper's sets: a directory for each generator, or guided-diffusion's npz batches."""

import re
from collections.abc import Iterator, Sequence

from aigc_bench.data.lineages import UNCONFIRMED
from aigc_bench.data.names import FAKE, REAL, normalise_name, parse_label
from aigc_bench.data.sources.benchmark import Benchmark, BenchmarkCard, Subset
from aigc_bench.data.sources.directory_labels import Reading
from aigc_bench.data.sources.layout import Folder
from aigc_bench.data.sources.remote import ByHand

_BATCH = re.compile(
    r"(VIRTUAL|admnet_guided|admnet|biggan|i?ddpm|stylegan2?)_(?:\w+_)??"
    r"(imagenet(?=\d)|lsun_[a-z]+)\w*"
)
_IMAGENET_ONLY_GENERATORS = {"admg", "admgadmu", "maskgit", "rqtransformer"}
_BATCHES = ByHand(
    "Download the sample batches of https://github.com/layer6ai-labs/dgm-eval, a directory for "
    "each generator beside real/, or the npz files listed under evaluations/ in "
    "https://github.com/openai/guided-diffusion"
)


class RigidPaper(Benchmark):
    """ImageNet and LSUN bedrooms by the generators that the RIGID paper tests on."""

    card = BenchmarkCard(
        size="depends on the generators that are fetched",
        licence="that of each generator's samples",
        citation="He et al., RIGID, arXiv 2405.20112",
        access="by hand",
        protocol="The paper gives AUC and AP for each generator; `run rigid/tables` does the same.",
    )
    subsets = {"present": Subset("the generators that were downloaded", [_BATCHES])}

    @classmethod
    def read_folders(cls, directories: Sequence[Folder]) -> Iterator[tuple[Folder, Reading]]:
        readings = {}
        for entry in directories:
            if match := _BATCH.fullmatch(entry.names[-1]):
                model = {"admnet": "ADM", "admnet_guided": "ADM-G"}.get(match[1], match[1])
                label, name = (REAL, match[2]) if model == "VIRTUAL" else (FAKE, model)
                readings[entry] = Reading(label, name, entry.split)
        yield from readings.items()
        names = {normalise_name(name) for entry in directories for name in entry.directory.parts}
        names |= {normalise_name(reading.generator) for reading in readings.values()}
        if names & _IMAGENET_ONLY_GENERATORS:
            for entry in directories:
                name = next((n for n in entry.directory.parts if normalise_name(n) == "ldm"), "")
                # Beside those, LDM is the class-conditional model, which decodes with a VQGAN.
                if name and REAL not in map(parse_label, entry.names):
                    yield entry, Reading(FAKE, name, entry.split, lineage="vqgan" + UNCONFIRMED)
