"""The published datasets, one module each. docs/benchmarks.md says how to add one."""

from aigc_bench.data.benchmarks.aigibench import AigiBench
from aigc_bench.data.benchmarks.chameleon import Chameleon
from aigc_bench.data.benchmarks.cifake import Cifake
from aigc_bench.data.benchmarks.community_forensics import (
    CommunityForensicsEval,
    CommunityForensicsSmall,
)
from aigc_bench.data.benchmarks.forensynths import ForenSynths
from aigc_bench.data.benchmarks.genimage import GenImage
from aigc_bench.data.benchmarks.itw_sm import ItwSm
from aigc_bench.data.benchmarks.ntire_2026 import Ntire2026
from aigc_bench.data.benchmarks.openfake import OpenFake
from aigc_bench.data.benchmarks.rigid_paper import RigidPaper
from aigc_bench.data.benchmarks.rrdataset import RrDataset
from aigc_bench.data.benchmarks.sid_set import SidSet
from aigc_bench.data.benchmarks.so_fake_ood import SoFakeOod
from aigc_bench.data.benchmarks.synthbuster import Synthbuster
from aigc_bench.data.benchmarks.universal_fake_detect import UniversalFakeDetect
from aigc_bench.data.benchmarks.wildfake import WildFake
from aigc_bench.data.benchmarks.wildrf import WildRf
from aigc_bench.data.sources.benchmark import Benchmark
from aigc_bench.plugins.hooks import hookimpl
from aigc_bench.plugins.source import BENCHMARK_PREFIX, Source

BENCHMARKS: dict[str, type[Benchmark]] = {
    "aigibench": AigiBench,
    "chameleon": Chameleon,
    "cifake": Cifake,
    "community-forensics-eval": CommunityForensicsEval,
    "community-forensics-small": CommunityForensicsSmall,
    "forensynths": ForenSynths,
    "genimage": GenImage,
    "itw-sm": ItwSm,
    "ntire-2026": Ntire2026,
    "openfake": OpenFake,
    "rigid-paper": RigidPaper,
    "rrdataset": RrDataset,
    "sid-set": SidSet,
    "so-fake-ood": SoFakeOod,
    "synthbuster": Synthbuster,
    "universalfakedetect": UniversalFakeDetect,
    "wildfake": WildFake,
    "wildrf": WildRf,
}


@hookimpl
def aigc_bench_sources() -> dict[str, type[Source]]:
    return {BENCHMARK_PREFIX + name: benchmark for name, benchmark in BENCHMARKS.items()}
