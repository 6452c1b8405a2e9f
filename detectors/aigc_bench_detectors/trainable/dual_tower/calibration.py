"""Maps a logit and the evidence z = [degradation vector; pixel quality] to an assessment."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from aigc_bench import Assessment
from aigc_bench.sdk import Example, compute_threshold
from aigc_bench_detectors.trainable.dual_tower.settings import Settings

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
MIN_TEMPERATURE = 0.01
PRIOR_STD = 0.3
"""Of the Gaussian prior on each weight of the temperature model and of the EQI model."""


class Linear(BaseModel):
    weights: list[float]
    bias: float

    def __call__(self, z: Floats) -> Floats:
        return z @ np.array(self.weights) + self.bias


class Calibration(BaseModel):
    """The content of calibration.json. `review_below` is an EQI; the thresholds are scores."""

    mean: list[float]
    deviation: list[float]
    temperature: Linear
    temperature_range: tuple[float, float]
    eqi: Linear
    review_below: float
    flag_above: float
    clear_below: float

    def assess(self, logits: Floats, evidence: Floats) -> list[Assessment]:
        """The score is the calibrated logit, which keeps its order where probabilities saturate."""
        from scipy.special import expit

        z = _standardize(evidence, self.mean, self.deviation)
        scores = logits / _to_temperature(self.temperature(z)).clip(*self.temperature_range)
        rows = np.column_stack([scores, expit(scores), expit(self.eqi(z))]).tolist()
        return [Assessment(score, p, eqi, self._get_verdict(score, eqi)) for score, p, eqi in rows]

    def _get_verdict(self, score: float, eqi: float) -> str:
        is_flagged, is_cleared = score > self.flag_above, score < self.clear_below
        if eqi < self.review_below or is_flagged == is_cleared:
            return "review"
        return "flag" if is_flagged else "clear"


def calibrate(
    logits: Floats,
    evidence: Floats,
    examples: Sequence[Example],
    val_count: int,
    settings: Settings,
    target_fpr: float,
) -> Calibration:
    """Fits on the first `val_count` examples, and sets the thresholds on all of them.

    `logits` has shape (examples, views) and `evidence` (examples, views, features).
    """
    from scipy.special import expit

    is_fake, groups = np.array([e.is_fake for e in examples]), np.array([e.group for e in examples])
    val_logits, val_labels = logits[:val_count].ravel(), is_fake[:val_count].repeat(settings.views)
    val_evidence = evidence[:val_count].reshape(len(val_logits), -1)
    mean, std = val_evidence.mean(axis=0), val_evidence.std(axis=0)
    std[std < 1e-9] = 1
    z = _standardize(val_evidence, mean, std)
    temperature_inputs = z * (settings.temperature == "dynamic")
    temperature = _fit_temperature(val_logits, temperature_inputs, val_labels, val_count)
    val_temperatures = _to_temperature(temperature(z))
    bounds = val_temperatures.min(), val_temperatures.max()
    scores = logits / _to_temperature(temperature(_standardize(evidence, mean, std))).clip(*bounds)
    eqi = _fit_eqi(z, (val_logits > 0) == val_labels, settings.views)
    review_fraction = settings.review_share
    return Calibration(
        mean=mean.tolist(),
        deviation=std.tolist(),
        temperature=temperature,
        temperature_range=bounds,
        eqi=eqi,
        review_below=np.quantile(expit(eqi(z)), review_fraction) if review_fraction else 0,
        flag_above=_compute_threshold(scores[~is_fake], groups[~is_fake], target_fpr),
        clear_below=-_compute_threshold(-scores[is_fake], groups[is_fake], settings.target_miss),
    )


def _compute_threshold(scores: Floats, groups: ArrayLike, rate: float) -> float:
    """Bounds the rate on clean views and on degraded views separately.

    Views and windows of one photo are correlated, so the conformal correction counts groups.
    """
    group_count, clean, degraded = len(np.unique(groups)), scores[:, 0], scores[:, 1:].ravel()
    return max(compute_threshold(views, rate, group_count) for views in (clean, degraded))


def _standardize(evidence: Floats, mean: ArrayLike, std: ArrayLike) -> Floats:
    """Clips at 4 standard deviations, so that an outlier cannot extrapolate to certainty."""
    return ((evidence - np.asarray(mean, float)) / np.asarray(std, float)).clip(-4, 4)


def _to_temperature(raw: Floats) -> Floats:
    return np.logaddexp(0, raw) + MIN_TEMPERATURE


def _fit_temperature(logits: Floats, z: Floats, is_fake: Mask, image_count: int) -> Linear:
    """Label smoothing and the prior both decay with `image_count`; they prevent overconfidence."""
    from scipy.optimize import minimize
    from scipy.special import expit

    design = np.column_stack([z, np.ones(len(z))])
    margins = np.where(is_fake, logits, -logits)
    # Platt's targets: n correctly classified images of a class support odds of at most n + 1.
    smoothing = 1 / (image_count * np.where(is_fake, is_fake.mean(), 1 - is_fake.mean()) + 2)
    ridge = np.append(np.full(z.shape[1], 1 / (PRIOR_STD**2 * image_count)), 0)

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        raw = design @ parameters
        temperature = _to_temperature(raw)
        scaled = margins / temperature
        loss = (np.logaddexp(0, -scaled) + smoothing * scaled).mean() + ridge @ parameters**2 / 2
        derivative = (expit(-scaled) - smoothing) * scaled / temperature * expit(raw)
        return float(loss), design.T @ derivative / len(design) + ridge * parameters

    initial = np.append(np.zeros(z.shape[1]), math.log(math.e - 1))  # softplus(bias) = 1
    solution = minimize(
        compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options={"maxiter": 300}
    ).x
    return Linear(weights=solution[:-1].tolist(), bias=solution[-1])


def _fit_eqi(z: Floats, is_correct: Mask, view_count: int) -> Linear:
    import torch

    from aigc_bench_detectors.trainable.logistic_regression import fit_logistic_regression

    if is_correct.all() or not is_correct.any():
        # One outcome determines only a rate, estimated by Laplace's rule of succession.
        odds = (is_correct.sum() + 1) / ((~is_correct).sum() + 1)
        return Linear(weights=[0.0] * z.shape[1], bias=math.log(odds))
    *weights, bias = fit_logistic_regression(
        torch.tensor(z), torch.tensor(is_correct[:, None]), torch.ones(1), view_count / PRIOR_STD**2
    )[0].tolist()
    return Linear(weights=weights, bias=bias)
