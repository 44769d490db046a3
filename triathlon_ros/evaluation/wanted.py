"""Ask for a label, as a planner does that knows what it is after."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation import metrics
from triathlon_ros.evaluation.assessment import Trial
from triathlon_ros.tables import keyword


def with_true_labels(trial: Trial, samples: Sequence[Sample]) -> Trial:
    """About a thing that the task doesn't know, it asks for none."""
    labels = {keyword(label): label for label in trial.task.info.labels}
    return replace(trial, wanted=[labels.get(keyword(sample.label), '') for sample in samples])


def absent_summary(trial: Trial, samples: Sequence[Sample]) -> dict[str, Any]:
    """Each box is asked for a random label that its frame lacks: a neighbour may be in the box."""
    present, rng = defaultdict(set), np.random.default_rng(0)
    for sample in samples:
        present[sample.source].add(keyword(sample.label))
    asked, labels = [], trial.task.info.labels
    for sample in samples:
        if absent := [n for n in labels if keyword(n) not in present[sample.source]]:
            asked.append((sample, str(rng.choice(absent))))
    if not asked:
        raise BadData("every frame has all of the task's labels, so none is absent")
    boxes, wanted = zip(*asked, strict=True)
    answers = list(replace(trial, wanted=wanted).answers(boxes))
    refused = np.array([not (answer and answer.recognized) for answer in answers])
    return {
        'samples': len(asked),
        'hallucinated': sum(answer.modality == 'hallucinated' for answer in answers if answer),
        'absent_refused': metrics.percent(refused),
        'absent_refused_interval': metrics.interval(float(refused.mean()), len(asked)),
        'by_wanted_label': metrics.by_label(np.array(wanted), refused),
    }
