"""Where each label's training pictures lie among a stream's features.

A softmax only ranks the labels, and is often sure of a thing that is none of them. Such a thing
usually lies far from its label's cluster.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from triathlon_ros.tasks.resnet import FEATURES

# docs/recipes.md compares this with 16 and 256.
MAX_AXES = 64
SAMPLES_AN_AXIS = 4
MIN_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Clusters:
    """Gaussians over features of length 1, with a covariance that all labels share."""

    centers: np.ndarray  # labels x features
    axes: np.ndarray  # the directions in which the clusters are widest, a row each
    variances: np.ndarray  # along each axis, and last, in every other direction

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, label_count: int) -> Clusters:
        points = _unit(features.astype(np.float64))
        centers = np.stack([points[labels == label].mean(axis=0) for label in range(label_count)])
        offsets = points - centers[labels]
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(points))
        others = FEATURES - min(MAX_AXES, len(points) // SAMPLES_AN_AXIS)
        kept = np.append(variances[others:], variances[:others].mean()).clip(min=MIN_VARIANCE)
        return cls(
            centers.astype(np.float16), axes.T[others:].astype(np.float16), kept.astype(np.float32)
        )

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance to each label, which averages 1 in training."""
        centers, axes, centers_along = self._prepared
        point = _unit(features)
        # Not a matrix product: that would wake BLAS threads, which spin beside the engine's.
        along = (np.einsum('af,f->a', axes, point) - centers_along) ** 2
        others = np.sum((point - centers) ** 2, axis=1) - along.sum(axis=1)
        return np.sum(np.column_stack([along, others]) / self.variances, axis=1) / FEATURES

    @cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centers, axes = self.centers.astype(np.float32), self.axes.astype(np.float32)
        return centers, axes, np.einsum('lf,af->la', centers, axes)


def nearest_distance(clusters: Mapping[str, Clusters], features: Mapping[str, np.ndarray]) -> float:
    """To the nearest label, averaged over the streams that have features."""
    by_stream = [clusters[stream].distances(values) for stream, values in features.items()]
    return float(np.mean(by_stream, axis=0).min())


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=-1, keepdims=True).clip(min=1e-12)
