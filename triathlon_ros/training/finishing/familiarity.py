"""Fit the labels' clusters, and how far from them a task's own pictures stray."""

from __future__ import annotations

import math

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.tasks.clusters import Clusters, nearest_distance
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.trainer import Loop, Predictions

CLUSTER_VIEWS = 1500
MIN_SAMPLES_A_LABEL = 20
MAX_VIEWS_A_SAMPLE = 4


def varied(loop: Loop, examples: Examples, wanted: int) -> Predictions:
    """For each sample, and for several views of each where there are fewer than `wanted`."""
    return loop.predict(examples, min(math.ceil(wanted / len(examples)), MAX_VIEWS_A_SAMPLE))


def fit_clusters(loop: Loop, examples: Examples) -> dict[str, Clusters]:
    """On augmented views, so that a blur or a poor box is not taken for a stranger."""
    by_label: dict[str, list[Sample]] = {label: [] for label in examples.labels}
    for index in np.random.default_rng(examples.seed).permutation(len(examples.samples)):
        by_label[examples.samples[index].label].append(examples.samples[index])
    each = max(math.ceil(CLUSTER_VIEWS / len(by_label)), MIN_SAMPLES_A_LABEL)
    chosen = [sample for samples in by_label.values() for sample in samples[:each]]
    seen = varied(loop, examples.of(chosen), CLUSTER_VIEWS)
    labels = seen.truth['label'].cpu().numpy()
    return {
        stream: Clusters.fit(features.cpu().numpy(), labels, len(by_label))
        for stream, features in seen.features.items()
    }


def max_distance(
    clusters: dict[str, Clusters], views: Predictions, streams: list[str], share: float
) -> float:
    """The distance that only `share` of these views exceed."""
    distances = [
        nearest_distance(clusters, dict(zip(streams, view, strict=True)))
        for view in zip(*(views.features[stream].cpu().numpy() for stream in streams), strict=True)
    ]
    # 1 is an average training picture's; identical pictures would give a limit of nothing.
    return max(float(np.quantile(distances, 1 - share, method='higher')), 1.0)
