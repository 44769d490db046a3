"""The kinds `object` and `scene`: a label, or none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.task import RotationForm, Task

MAX_HYPOTHESES = 5


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Classification:
    takes_box: bool
    needs_geometry: bool = False  # intrinsics, and depth where there is some

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + 1

    def answer(
        self, task: Task, modality: str, outputs: np.ndarray, frame: Frame, box: Box, refusal: str
    ) -> Answer:
        """`refusal` is a reason not to recognise anything, if one is known already."""
        labels, calibration = task.info.labels, task.info.calibration[modality]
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
        return Answer(task.name, modality, frame.stamp, frame.frame_id, hypotheses, refusal)
