"""Measure what depth is worth to a task, and how much of that hallucination gets back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.assessment import assess
from triathlon_ros.evaluation.labels import Conditions
from triathlon_ros.runner import TaskRunner

COMPARED = ('accuracy', 'by_label')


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
    assessed = {
        name: assess(runner, samples, Conditions(modality), quiet)
        for name, (runner, modality) in contenders.items()
    }
    return [
        {
            'name': name,
            **{key: value for key, value in each.summary().items() if key in COMPARED},
            'lead_over': {base: each.lead_over(assessed[base]) for base in bases},
        }
        for name, each in assessed.items()
    ]
