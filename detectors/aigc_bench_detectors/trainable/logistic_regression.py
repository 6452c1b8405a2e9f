"""Weighted, L2-regularised logistic regression, solved by L-BFGS on the features' device."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from aigc_bench.sdk import logger


def compute_balanced_weights(is_fake: ArrayLike) -> NDArray[np.float64]:
    """Sample weights with mean 1 that give both classes the same total weight."""
    fake_fraction = np.asarray(is_fake).mean()
    return 0.5 / np.where(is_fake, fake_fraction, 1 - fake_fraction)


def move_features(features: NDArray[np.float32], device: str) -> torch.Tensor:
    """Copies to `device`. Features that exceed its memory stay on the CPU, memory-mapped or not."""
    try:
        return torch.from_numpy(features).to(device)
    except RuntimeError as error:  # MPS does not raise torch.OutOfMemoryError.
        logger.info(f"Fitting on the CPU: the features could not be copied to {device}: {error}")
        return torch.from_numpy(features)


def fit_logistic_regression(
    features: torch.Tensor,
    targets: torch.Tensor,
    sample_weights: torch.Tensor,
    l2_penalty: float,
    max_iterations: int = 1000,
    initial: torch.Tensor | None = None,
) -> torch.Tensor:
    """Minimises the summed loss + `l2_penalty` * |coefficients|^2 / 2, for each target.

    `features` has shape (..., width) and is never copied; `targets` has shape (..., target count).
    Returns shape (target count, width + 1): the coefficients, then the intercept.
    """
    targets, sample_weights = targets.to(features), sample_weights.to(features)
    if initial is None:
        initial = features.new_zeros(targets.shape[-1], features.shape[-1] + 1)
    parameters = initial.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [parameters], max_iter=max_iterations, history_size=30, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        coefficients = parameters[:, :-1]
        logits = (features.flatten(0, -2) @ coefficients.T + parameters[:, -1]).view_as(targets)
        loss = functional.binary_cross_entropy_with_logits(
            logits, targets, sample_weights, reduction="sum"
        )
        loss = loss + l2_penalty * coefficients.square().sum() / 2
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return parameters.detach()
