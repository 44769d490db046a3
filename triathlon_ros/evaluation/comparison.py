"""Measure what depth is worth to a task, and how much of that hallucination gets back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.assessment import Trial
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.task import Task

COMPARED = ('accuracy', 'by_label')


class _Zeros(InputSpec):
    def picture(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        return np.zeros((*self.size[::-1], 3), np.float32)


def with_depth_zeroed(task: Task) -> Task:
    """Its depth stream gets a black picture, as in a system without a fallback."""
    inputs = task.info.inputs | {'depth': _Zeros(**vars(task.info.inputs['depth']))}
    return replace(task, info=replace(task.info, inputs=inputs))


def compare(
    trials: dict[str, Trial], samples: Sequence[Sample], bases: list[str]
) -> list[dict[str, Any]]:
    """A row for each trial, with its lead over each of the trials `bases`."""
    assessed = {name: trial.assess(samples) for name, trial in trials.items()}
    return [
        {
            'name': name,
            **{key: value for key, value in each.summary().items() if key in COMPARED},
            'lead_over': {base: each.lead_over(assessed[base]) for base in bases},
        }
        for name, each in assessed.items()
    ]
