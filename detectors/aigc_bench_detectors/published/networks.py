"""Maps each card name to the function that builds its network from its weights files."""

from collections.abc import Callable
from functools import partial

from aigc_bench_detectors.published import (
    aide,
    aquaforge,
    co_spy,
    convolutional,
    drct,
    fatformer,
    freqnet,
    frozen_clip,
    ladeda,
    omniaid,
    spai,
    tuned_vits,
)
from aigc_bench_detectors.published.heads import Network

BUILDERS: dict[str, Callable[..., Network]] = {
    "aide": aide.build_aide,
    "aligned-forensics": partial(convolutional.build_resnet50, downsamples=False, folds_norms=True),
    "aquaforge8": aquaforge.build_aquaforge8,
    "b-free": tuned_vits.build_b_free,
    "c2p-clip": tuned_vits.build_c2p_clip,
    "cnndetection": partial(convolutional.build_resnet50, downsamples=True),
    "co-spy/progan": co_spy.build_co_spy_progan,
    "co-spy/sd14": co_spy.build_co_spy_sd14,
    "community-forensics/224": partial(tuned_vits.build_community_forensics, size=224),
    "community-forensics/384": partial(tuned_vits.build_community_forensics, size=384),
    "corvi": partial(convolutional.build_resnet50, downsamples=False),
    "cozzolino": frozen_clip.build_cozzolino,
    "cure": tuned_vits.build_cure,
    "d3": frozen_clip.build_d3,
    "dda": tuned_vits.build_dda,
    "drct/clip": drct.build_drct_clip,
    "drct/convnext": drct.build_drct_convnext,
    "effort": tuned_vits.build_effort,
    "fatformer": fatformer.build_fatformer,
    "ferretnet/b": partial(convolutional.build_ferretnet, width=96),
    "ferretnet/s": partial(convolutional.build_ferretnet, width=32),
    "freqnet": freqnet.build_freqnet,
    "gapl": tuned_vits.build_gapl,
    "ladeda": ladeda.build_ladeda,
    "ladeda/tiny": ladeda.build_tiny_ladeda,
    "npr": convolutional.build_npr,
    "omniaid/dino": omniaid.build_omniaid_dino,
    "omniaid/sd14": partial(omniaid.build_omniaid_clip, top_k=1),
    "omniaid/v": partial(omniaid.build_omniaid_clip, top_k=2),
    "rine/2class": partial(frozen_clip.build_rine, layers=4, width=128),
    "rine/4class": partial(frozen_clip.build_rine, layers=2, width=1024),
    "rine/ldm": partial(frozen_clip.build_rine, layers=4, width=1024),
    "safe": convolutional.build_safe,
    "spai": spai.build_spai,
    "univfd": frozen_clip.build_univfd,
}


def get_builder(card_name: str) -> Callable[..., Network]:
    """Returns the entry of `BUILDERS` with the longest key that `card_name` starts with."""
    return BUILDERS[max(filter(card_name.startswith, BUILDERS), key=len)]
