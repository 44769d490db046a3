"""Fit, on validation outputs, what makes scores and error bounds honest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.tasks.task import Calibration

TEMPERATURES = np.geomspace(0.2, 10, 120)
SECOND_SHARES = (0.5, 0.4, 0.6, 0.3, 0.2)
OWN_REFUSED = 0.03
# Easy validation data would push the threshold to 1, and then every harder picture is refused.
MAX_MIN_SCORE = 0.8


def mixed(outputs: dict[str, Tensor], shares: dict[str, float]) -> Tensor:
    return torch.stack([share * outputs[name] for name, share in shares.items()]).sum(dim=0)


def plain_shares(outputs: dict[str, Tensor], fusion: str) -> dict[str, float]:
    """One head on joined features gives the sum. Streams with a loss each are averaged."""
    return dict.fromkeys(outputs, 1.0 if fusion == 'joint' else 1 / len(outputs))


def fit_shares(outputs: dict[str, Tensor], misfit: Callable[[Tensor], float]) -> dict[str, float]:
    """How much each of two separately trained streams should count."""
    color, other = outputs
    candidates = ({color: 1 - share, other: share} for share in SECOND_SHARES)
    return min(candidates, key=lambda shares: misfit(mixed(outputs, shares)))


def calibrate(logits: Tensor, labels: Tensor, ratios: Tensor, coverage: float) -> Calibration:
    """`ratios` are of each rotation's true error to the expected one."""
    _, temperature = best_temperature(logits, labels)
    best_scores = (logits / temperature).softmax(dim=1)[:, :-1].amax(dim=1)
    min_score = min(float(best_scores.quantile(OWN_REFUSED, interpolation='lower')), MAX_MIN_SCORE)
    error_scale = float(ratios.quantile(coverage, interpolation='higher')) if len(ratios) else 1.0
    return Calibration(temperature, min_score, error_scale)


def best_temperature(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    # Laplace's rule: n right answers out of n earn a confidence of (n + 1) / (n + 2), not 1.
    doubt = 1 / (len(labels) + 2)
    return min(
        (float(functional.cross_entropy(logits / t, labels, label_smoothing=doubt)), t)
        for t in TEMPERATURES.tolist()
    )
