"""The predictor of a trained `object` or `scene` task: a label, or none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from triathlon_ros.frames.checks import BLANK
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.intrinsics import box_metres
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.predictor import Features, Predictor, Query, picture_fault
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.heads import softmax
from triathlon_ros.tasks.task import nearest_distance

MAX_HYPOTHESES = 5
# What is left of the odds of a label of another size. Depth, or the box, may be wrong.
ODDS_LEFT = 0.03
SAMPLES_A_SIDE = 12
MIN_READINGS = 8

Span = tuple[float, float]


class Classifier(Predictor):
    def answer(self, query: Query) -> Answer:
        spec, is_scene = self._color_input(query), self.task.info.kind == 'scene'
        refusal = picture_fault(query.seen, query.box, spec, is_scene) if spec else ''
        features, outputs = self._infer(query)
        return self._read_out(query, outputs, refusal or self._unfamiliar(features, query.modality))

    def _read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        """`refusal` is a reason not to recognise anything, if one is known already."""
        labels, temperature = query.task.info.labels, query.calibration.temperature
        # "None of them" takes its share, so the labels' scores can sum to less than 1.
        scores = softmax(outputs[: len(labels) + 1].astype(float) / temperature)
        sizes = query.task.info.real_sizes
        has_depth = sizes and query.task.reads_depth(query.modality)
        if has_depth and (span := _measured_span(query.seen, query.box)):
            is_out = _ruled_out(labels, sizes, span)
            scores[:-1][is_out] *= ODDS_LEFT
            scores /= scores.sum()
            if is_out[best := int(scores[:-1].argmax())]:
                least, most = sizes[labels[best]]
                refusal = refusal or (
                    f'this looks like {labels[best]}, which measures {least:g} to {most:g} m, '
                    f'but its box measures {span[0] if span[0] > most else span[1]:.2f} m'
                )
        return label_answer(query, labels, scores[:-1], refusal)

    def _unfamiliar(self, features: Features, modality: str) -> str:
        for streams, limit in self.task.distance_limits(modality):
            distance = nearest_distance(self.task.clusters, {n: features[n] for n in streams})
            if distance > limit:
                return (
                    f"this is unlike anything that the task '{self.task.name}' was trained on: "
                    f'its distance to the nearest label is {distance:.2f}, above {limit:.2f}'
                )
        return ''


def label_answer(query: Query, labels: Sequence[str], scores: np.ndarray, refusal: str) -> Answer:
    scores = scores * (refusal != BLANK)
    order = np.argsort(-scores, kind='stable')[:MAX_HYPOTHESES]
    hypotheses = tuple(Hypothesis(labels[index], float(scores[index])) for index in order)
    best = hypotheses[0]
    if not refusal and best.score < query.min_score:
        refusal = (
            f"no label of the task '{query.task.name}' fits: the best, {best.label}, "
            f'scores {best.score:.3f}, below {query.min_score:.3f}'
        )
    return query.reply(hypotheses=hypotheses, refusal=refusal or unwanted(query.label, best))


def unwanted(label: str, best: Hypothesis) -> str:
    """The refusal, if a `label` was asked for and the best is another."""
    if label and best.label != label:
        return f'this looks like {best.label}, not like {label}'
    return ''


def _measured_span(seen: Observation, box: Box) -> Span | None:
    """The box's longer side in metres, if its near readings are the thing's, or its far ones."""
    if seen.intrinsics_fault or (intrinsics := seen.frame.intrinsics) is None:
        return None
    depth = depth_inside(seen.frame, box.resized(0.8 * box.width, 0.8 * box.height))
    down, across = (side // SAMPLES_A_SIDE + 1 for side in depth.shape)
    readings = np.sort(depth[::down, ::across], axis=None)
    readings = readings[readings.searchsorted(0, 'right') :]
    if len(readings) < MIN_READINGS:
        return None
    near, far = readings[len(readings) // 10], readings[len(readings) // 2]
    return box_metres(box, intrinsics, float(near)), box_metres(box, intrinsics, float(far))


def _ruled_out(labels: Sequence[str], sizes: Mapping[str, Span], measured: Span) -> list[bool]:
    """Which labels the measured size of a box rules out: a mug is no bin, and a bowl no sink."""
    spans = (sizes.get(label, measured) for label in labels)
    return [measured[0] > most or measured[1] < least for least, most in spans]
