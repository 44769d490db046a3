"""How a kind of task is measured. `eval` and `compare` know a kind only through this."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from typing import Any, Protocol

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.labels import Conditions
from triathlon_ros.runner import TaskRunner

# Imported on use: only detection needs pycocotools.
_ASSESSMENTS = {
    **dict.fromkeys(('object', 'scene', 'pose'), 'labels:LabelAssessment'),
    'detect': 'detection:DetectionAssessment',
}


class Assessment(Protocol):
    def summary(self) -> dict[str, Any]:
        """At least `samples`, `hallucinated`, `accuracy` and `by_label`."""

    def lead_over(self, other: Any) -> dict[str, Any]:
        """Over another assessment on the same samples, with an interval clustered by group."""


def assess(
    runner: TaskRunner, samples: Sequence[Sample], conditions: Conditions, quiet: bool = True
) -> Assessment:
    assessment = pkgutil.resolve_name(f'{__package__}.{_ASSESSMENTS[runner.task.info.kind]}')
    return assessment(runner, samples, conditions, quiet)
