"""Measure what depth is worth to a task, and how much of that hallucination gets back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.runner import TaskRunner
from triathlon_ros.training import metrics
from triathlon_ros.training.evaluation import Conditions, outcomes_of


class ZeroedDepth(TaskRunner):
    """Feeds the depth stream a picture of zeros, as a system without a fallback would."""

    def features(self, images: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        spec = self.task.info.inputs['depth']
        zeros = spec.normalize(np.zeros((*spec.size[::-1], 3), np.float32))
        return super().features(
            {name: zeros if name == 'depth' else images[name] for name in images}
        )


def compare(
    contenders: dict[str, tuple[TaskRunner, str]],
    samples: Sequence[Sample],
    bases: list[str],
    quiet: bool,
) -> list[dict[str, Any]]:
    """A row for each runner and modality, with its lead over each of the contenders `bases`."""
    correct = {}
    for name, (runner, modality) in contenders.items():
        outcomes = list(outcomes_of(runner, samples, Conditions(modality), quiet))
        own = [index for index, outcome in enumerate(outcomes) if outcome.truth]
        correct[name] = np.array([outcomes[index].correct() for index in own])
    groups = np.array([samples[index].group for index in own])
    return [
        {
            'name': name,
            'accuracy': metrics.percent(hits),
            'lead_over': {base: metrics.paired_lead(hits, correct[base], groups) for base in bases},
        }
        for name, hits in correct.items()
    ]
