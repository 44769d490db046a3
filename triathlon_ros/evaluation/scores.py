"""Statistics of right and wrong answers, in percent. The trainer and the benchmark use them too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Z_95 = 1.96
CALIBRATION_BINS = 10


def percent(flags: Sequence[bool] | np.ndarray) -> float:
    return round(100 * float(np.mean(flags)), 2)


def by_label(labels: np.ndarray, flags: np.ndarray) -> dict[str, float]:
    return {str(name): percent(flags[labels == name]) for name in np.unique(labels)}


def interval(share: float, samples: float) -> list[float]:
    """Wilson's 95% interval. It takes the samples to be independent."""
    spread = Z_95**2 / samples
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return [round(100 * (middle - half), 2), round(100 * (middle + half), 2)]


def mean_class_accuracy(labels: np.ndarray, correct: np.ndarray) -> tuple[float, list[float]]:
    """The figure and its interval."""
    classes = [correct[labels == label] for label in np.unique(labels)]
    mean = float(np.mean([hits.mean() for hits in classes]))
    # Weighing the classes equally leaves fewer effective samples.
    effective = len(classes) ** 2 / sum(1 / len(hits) for hits in classes)
    return round(100 * mean, 2), interval(mean, effective)


def calibration_error(scores: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between the best score and being right, over bins of equal width."""
    bins = np.minimum((scores * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=scores - correct)
    return round(100 * float(np.abs(gaps).sum()) / len(scores), 2)


def paired_lead(correct: np.ndarray, other: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """In points, on the same samples. Its 95% interval lets samples of one group be alike."""
    differences = 100 * (correct.astype(float) - other)
    lead = float(differences.mean())
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], differences - lead)
    small_sample = len(by_group) / max(len(by_group) - 1, 1)
    half = Z_95 * math.sqrt(small_sample * np.sum(by_group**2)) / len(differences)
    return {'points': round(lead, 2), 'interval': [round(lead - half, 2), round(lead + half, 2)]}
