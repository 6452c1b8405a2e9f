"""Fits linear heads to precomputed features of shape (images, views, width)."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from aigc_bench import TrainingData
from aigc_bench.sdk import Example, logger
from aigc_bench_detectors.trainable.dual_tower.network import Heads
from aigc_bench_detectors.trainable.dual_tower.views import compute_severities, sample_chain
from aigc_bench_detectors.trainable.logistic_regression import (
    compute_balanced_weights,
    fit_logistic_regression,
)

L2_PENALTIES, DEGRADATION_L2_PENALTY = (3000, 1000, 300, 100, 30, 10), 100
MAX_CLASSIFIER_ITERATIONS, MAX_DEGRADATION_ITERATIONS = 150, 40
FOLD_COUNT = 5


def fit_linear_heads(
    bank: torch.Tensor, data: TrainingData, l2_penalty: float | None
) -> tuple[Heads, float]:
    """Returns the heads and their penalty, which the validation AUC selects if it is None.

    `bank` holds the train images, then the validation images. It is standardised in place.
    """
    (_, view_count, width), train_count = bank.shape, len(data.train)
    heads = Heads(width, is_linear=True).to(bank.device)
    heads.fit_standardization(bank[:train_count])
    # With unit-norm features, a fine-tuning step moves the logit equally at any width.
    heads.spread *= width**0.5
    train, val = bank.sub_(heads.centre).div_(heads.spread).split([train_count, len(data.val)])

    labels, weights = _build_targets(data.train, view_count)
    val_labels, val_weights = (x.flatten() for x in _build_targets(data.val, view_count))
    solution, candidates = None, []
    for penalty in [l2_penalty] if l2_penalty else L2_PENALTIES:
        solution = fit_logistic_regression(
            train, labels, weights, penalty / width, MAX_CLASSIFIER_ITERATIONS, solution
        )
        logits = (val @ solution[0, :-1]).flatten().cpu()
        auc = roc_auc_score(val_labels, logits, sample_weight=val_weights)
        candidates.append((auc, penalty, solution))
    auc, penalty, classifier = max(candidates, key=lambda candidate: candidate[0])
    logger.info(f"Logistic regression with penalty={penalty:g}: validation AUC {auc:.3f}.")

    chains = [sample_chain(data.seed, e.photo, v) for e in data.train for v in range(view_count)]
    severities = torch.from_numpy(compute_severities(chains)).unflatten(0, train.shape[:2])
    is_present = severities.sign()
    targets = torch.cat([is_present, severities], -1)
    # A severity has weight 0 where its family is absent.
    weights = torch.cat([torch.ones_like(is_present), is_present], -1) / view_count
    degradation = fit_logistic_regression(
        train, targets, weights, DEGRADATION_L2_PENALTY / width, MAX_DEGRADATION_ITERATIONS
    )
    for layer, solution in ((heads.classifier, classifier), (heads.degradation, degradation)):
        layer.load_state_dict({"weight": solution[:, :-1], "bias": solution[:, -1]})
    return heads, penalty


def fit_out_of_fold(
    features: torch.Tensor, examples: Sequence[Example], l2_penalty: float
) -> list[torch.Tensor]:
    """For each example, the coefficients and bias of a classifier fitted without its group."""
    _, view_count, width = features.shape
    # Assign groups to folds round-robin, sorted by label, so that folds are stratified.
    groups = dict.fromkeys(e.group for e in sorted(examples, key=lambda e: (e.is_fake, e.group)))
    folds = {group: index % FOLD_COUNT for index, group in enumerate(groups)}
    example_folds = [folds[example.group] for example in examples]
    is_held_out = torch.eye(FOLD_COUNT)[example_folds, None]
    labels, weights = _build_targets(examples, view_count)
    weights = weights * (1 - is_held_out)
    # No warm start: the full fit's coefficients would leak the held-out groups.
    solutions = fit_logistic_regression(
        features, labels.expand_as(weights), weights, l2_penalty / width, MAX_CLASSIFIER_ITERATIONS
    )
    return [solutions[fold] for fold in example_folds]


def _build_targets(examples: Sequence[Example], view_count: int) -> Sequence[torch.Tensor]:
    """Labels and weights. Classes weigh equally, as do the clean view and all degraded views."""
    is_fake = [example.is_fake for example in examples]
    view_weights = [0.5] + [0.5 / (view_count - 1)] * (view_count - 1)
    labels = np.outer(is_fake, np.ones(view_count))
    weights = np.outer(compute_balanced_weights(is_fake), view_weights)
    return [torch.tensor(array, dtype=torch.float32)[..., None] for array in (labels, weights)]
