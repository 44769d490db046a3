"""The kinds `object` and `scene`: a label, or none."""

from __future__ import annotations

import numpy as np

from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.kinds.base import Kind, Query
from triathlon_ros.tasks.task import RotationForm

MAX_HYPOTHESES = 5


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


class Classification(Kind):
    """Its outputs: a logit for each label, and one for "none"."""

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + 1

    def unseen(self, query: Query, refusal: str) -> Answer:
        # No label gets any probability.
        outputs = np.zeros_like(query.task.heads[query.modality].bias)
        outputs[len(query.task.info.labels)] = 1e4
        return self.answer(query, outputs, refusal)

    def answer(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        task, labels, calibration = query.task, query.task.info.labels, query.calibration
        # "None of them" takes its share, so the labels' scores can sum to less than 1.
        scores = softmax(outputs[: len(labels) + 1].astype(float) / calibration.temperature)[:-1]
        order = np.argsort(-scores, kind='stable')[:MAX_HYPOTHESES]
        hypotheses = tuple(Hypothesis(labels[index], float(scores[index])) for index in order)
        best = hypotheses[0]
        if not refusal and best.score < calibration.min_score:
            refusal = (
                f"no label of the task '{task.name}' fits: the best, {best.label}, "
                f'scores {best.score:.2f}, below {calibration.min_score:.2f}'
            )
        return query.answer(hypotheses, refusal)
