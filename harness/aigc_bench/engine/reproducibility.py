"""Tests whether a plugin repeats its scores, and whether they depend on the batch."""

from uuid import uuid4

import numpy as np
import pyarrow.compute as pc

from aigc_bench.cache.keys import find_undeclared_in_pipeline, find_undeclared_steps
from aigc_bench.cache.score_cache import DetectorPlan, Hit, Rescore
from aigc_bench.cache.score_store import Mask
from aigc_bench.cache.validation import are_scores_close
from aigc_bench.runs.records.model import ReferenceScores

SAMPLES_PER_DETECTOR, SAMPLES_PER_DEGRADATION, REPEATED_IMAGE_COUNT = 8, 4, 4


def select_reference_samples(plan: DetectorPlan, candidates: Mask) -> Mask:
    """The first few images, each under another condition, and more under plugin degradations."""
    selected = np.zeros_like(candidates)
    if plan.config.detector.runs_elsewhere or plan.config.is_service:
        # Each call may be charged, and such a detector sees one sample at a time anyway.
        return selected
    if find_undeclared_in_pipeline(plan.config):
        images = np.flatnonzero(candidates.any(axis=0))[:SAMPLES_PER_DETECTOR]
        for position, image in enumerate(images):
            conditions = np.flatnonzero(candidates[:, image])
            selected[conditions[position * len(conditions) // SAMPLES_PER_DETECTOR], image] = True
    for index, condition in enumerate(plan.conditions):
        if find_undeclared_steps(condition.steps):
            selected[index, np.flatnonzero(candidates[index])[:SAMPLES_PER_DEGRADATION]] = True
    return selected


def check_repeatability(name: str, mask: Mask, rescore: Rescore) -> tuple[ReferenceScores, str]:
    """Returns unbatched reference scores, and a warning if a second attempt differs."""
    reference = rescore(mask, False)
    repeated = rescore(mask & (mask.any(axis=0).cumsum() <= REPEATED_IMAGE_COUNT), False).scores
    if not are_scores_close(reference.scores, repeated, "fp32"):
        return reference, (
            f"{name} is not deterministic: the same samples, scored twice, got different scores, "
            "so another run will give other metrics. Derive all randomness from `batch.seeds`, "
            "and put networks in eval mode."
        )
    if not are_scores_close(reference.scores, repeated, "exact"):
        reference = reference.model_copy(update={"machine": f"nondeterministic {uuid4().hex}"})
    return reference, ""


def check_batch_independence(plan: DetectorPlan, hit: Hit) -> str:
    """Returns a warning if the batched scores differ from the unbatched reference scores."""
    if (reference := hit.score_set.reference) is None or hit.score_set.warning:
        return ""
    batched = plan.map_to_sample_ids(hit.scores.select(plan.build_mask(reference.scores)))
    std = pc.stddev(hit.scores.records["score"]).as_py() or 0
    if are_scores_close(batched, reference.scores, reference.precision, std):
        return ""
    return (
        f"{plan.config.name} depends on its batch: samples scored one by one got other scores than "
        f"in batches of {hit.score_set.batch_size}, so its metrics change with --batch-size. Use "
        "no statistic of the whole batch, and put networks in eval mode."
    )
