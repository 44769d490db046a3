"""Put labelled samples to a task, through the code that answers requests."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from tqdm import tqdm

from triathlon_ros.datasets.sample import Sample, check_samples
from triathlon_ros.errors import BadData, MissingDepth
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.names import keyword
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.tasks.answer import Answer, or_raise
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.question import MAX_VIEWS, Question
from triathlon_ros.tasks.task import Task
from triathlon_ros.toolbox import Toolbox

# Average precision ranks all that a detector finds, however unsure.
RANKED_SCORE = 0.005


@dataclass(frozen=True)
class Experiment:
    """A question, and how the data is made harder. The damage is the same in every run."""

    toolbox: Toolbox
    question: Question
    label: Literal['any', 'true', 'absent'] = 'any'  # which one each question asks for
    box_error: float = 0.0
    depth_holes: float = 0.0
    quiet: bool = True
    offers_depth: bool = False  # also to a task that doesn't read it, but fits to it
    # What the data says of its objects, by label, and more labels that count as symmetric.
    meshes: Mapping[str, Path] = field(default_factory=dict)
    symmetries: Mapping[str, Symmetry] = field(default_factory=dict)
    symmetric: Sequence[str] = ()
    # They show too little to be missed by a search, but a right pose of one is no fault.
    occluded: Sequence[Sample] = ()

    @property
    def task(self) -> Task:
        return self.toolbox.tasks[self.question.task]

    @property
    def detects(self) -> bool:
        return self.task.info.kind == 'detect'

    @property
    def searches(self) -> bool:
        """Whether a pose task is given no boxes, and must find its meshes."""
        return self.task.info.kind == 'pose' and self.question.kind == 'detect'

    @property
    def fits(self) -> bool:
        """Whether poses are fitted to depth. A modality that is named gets only what it reads."""
        return self.offers_depth and bool(self.task.surfaces) and not self.question.modality

    @property
    def min_score(self) -> float:
        modality = self.task.checked_modality(self.question.modality)
        return self.question.min_score or self.task.least_score(modality)

    def own_label(self, label: str) -> str | None:
        """The task's spelling of a label in the data, or None for a stranger."""
        if self.task.info.on_supports:  # Anything is a thing.
            return self.task.info.labels[0]
        return self.labels.get(keyword(label))

    @cached_property
    def labels(self) -> dict[str, str]:
        """Those that can be given, by their keywords."""
        labels = self.task.surfaces if self.searches else self.task.info.labels
        return {keyword(label): label for label in labels}


@dataclass(frozen=True)
class Prediction:
    sample: Sample  # for a search, any one in the frame
    label: str  # that was asked for, if any
    answer: Answer | None  # None where a task that needs depth had none to trust
    is_ok: bool

    @property
    def poses(self) -> list[Answer]:
        """Those that a search found."""
        detections = (self.answer and self.answer.detections) or ()
        return [each.follow_up for each in detections if isinstance(each.follow_up, Answer)]


def predict(experiment: Experiment, samples: Sequence[Sample]) -> list[Prediction]:
    task, modality = experiment.task, experiment.question.modality
    plan = _labels_to_ask(experiment, samples)
    asked = [sample for sample, _ in plan]
    with_depth = task.reads_depth(modality)
    check_samples(asked, experiment.searches or (with_depth and not task.without_depth(modality)))
    with_depth |= experiment.searches or experiment.fits
    with_depth |= bool((task.examples or task.info.on_supports) and not modality)
    takes_box = task.info.kind in ('object', 'pose') and not experiment.searches

    predictions: list[Prediction] = []
    progress = tqdm(plan, 'eval', leave=False, disable=experiment.quiet)
    for index, (sample, labels) in enumerate(progress):
        if index == 0 or sample.source != asked[index - 1].source:
            frame = _load(experiment, sample, with_depth)
        rng, box = np.random.default_rng(index), None
        if takes_box:
            box = _shifted(sample.box_in(frame), frame, experiment.box_error, rng)
        damaged = with_depth_holes(frame, experiment.depth_holes, rng)
        others = _other_views(index, asked) if experiment.question.views > 1 else []
        earlier = [each.source.load(with_depth) for each in others]
        for label in labels:
            question = replace(experiment.question, box=box, label=label)
            answer, is_ok = _ask(experiment, damaged, question, earlier)
            predictions.append(Prediction(sample, label, answer, is_ok))
    return predictions


def true_pose(sample: Sample) -> RigidTransform | None:
    if sample.rotation is None or sample.translation is None:
        return None
    return RigidTransform(sample.rotation, sample.translation)


def _labels_to_ask(
    experiment: Experiment, samples: Sequence[Sample]
) -> list[tuple[Sample, list[str]]]:
    """For each sample, or for each frame of a search. The empty label asks for any."""
    present = defaultdict(set)
    for sample in (*samples, *experiment.occluded):
        if label := experiment.own_label(sample.label):
            present[sample.source].add(label)
    if experiment.label != 'absent':
        samples = _with_truth(experiment, samples)
    if experiment.searches:
        samples = list({sample.source: sample for sample in samples}.values())

    plan, rng = [], np.random.default_rng(0)
    for sample in samples:
        if experiment.label == 'any':
            plan.append((sample, ['']))
        elif experiment.label == 'true':
            own = [experiment.own_label(sample.label) or '']
            plan.append((sample, sorted(present[sample.source]) if experiment.searches else own))
        else:
            # Absent from the whole frame, since a neighbour may be in the box.
            absent = [n for n in experiment.labels.values() if n not in present[sample.source]]
            if experiment.searches:
                plan.append((sample, absent))
            elif absent:
                plan.append((sample, [str(rng.choice(absent))]))
    if not any(labels for _, labels in plan):
        what = 'meshes' if experiment.searches else 'labels'
        raise BadData(f"every frame has all of the task's {what}, so none is absent")
    return plan


def _with_truth(experiment: Experiment, samples: Sequence[Sample]) -> Sequence[Sample]:
    """A search skips the frames that have none of its meshes. Other tasks must refuse strangers."""
    if experiment.searches:
        if sought := [s for s in samples if experiment.own_label(s.label) and true_pose(s)]:
            return sought
        raise BadData("the test samples have no true pose of any of the task's meshes")
    listed = [thing for s in samples for thing in s.things] if experiment.detects else samples
    if not any(experiment.own_label(each.label) for each in listed):
        raise BadData("the test samples have none of the task's labels")
    return samples


def _load(experiment: Experiment, sample: Sample, with_depth: bool) -> Frame:
    frame = sample.source.load(with_depth)
    if frame.intrinsics or experiment.searches:
        return frame
    if not experiment.toolbox.needs(experiment.question).intrinsics:
        return frame
    # Such a sample has no rotation to score, so any camera will do.
    focal, (x, y) = max(frame.size), frame.whole.center
    return replace(frame, intrinsics=Intrinsics(focal, focal, x, y))


def _ask(
    experiment: Experiment, frame: Frame, question: Question, earlier: Sequence[Frame]
) -> tuple[Answer | None, bool]:
    """The answer to score, and whether a caller would have got OK."""

    def answer(question: Question) -> Answer | None:
        (outcome,) = experiment.toolbox.answer(frame, [question], earlier)
        return None if isinstance(outcome, MissingDepth) else or_raise(outcome)

    if not experiment.detects:
        given = answer(question)
        return given, bool(given and given.recognized)
    ranked = answer(replace(question, min_score=RANKED_SCORE))
    if any(each.score >= experiment.min_score for each in (ranked and ranked.detections) or ()):
        return ranked, True
    # A frame that has no box at the least score may be refused for that, so it is asked again.
    given = answer(question)
    return ranked, bool(given and given.recognized)


def _other_views(index: int, samples: Sequence[Sample]) -> list[Sample]:
    """Of the same group, nearest in the data's order first."""
    others = [i for i, s in enumerate(samples) if s.group == samples[index].group and i != index]
    return [samples[i] for i in sorted(others, key=lambda i: abs(i - index))[:MAX_VIEWS]]


def _shifted(box: Box, frame: Frame, error: float, rng: np.random.Generator) -> Box:
    """Moved by `error` of its size in a random direction, and resized by up to as much."""
    angle, (wider, taller) = rng.uniform(0, 2 * math.pi), rng.uniform(-error, error, 2)
    x = box.x + error * box.width * math.cos(angle)
    y = box.y + error * box.height * math.sin(angle)
    moved = replace(box, x=x, y=y).resized(box.width * (1 + wider), box.height * (1 + taller))
    inside = moved.clipped(*frame.size)
    return inside if inside.width and inside.height else box
