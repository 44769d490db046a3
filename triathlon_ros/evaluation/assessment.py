"""Put labelled samples to a task. `eval` and `compare` know a kind only through this."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from triathlon_ros.datasets.sample import Sample, check_samples
from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.depth_holes import with_depth_holes
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.tasks.answer import Answer, or_raise
from triathlon_ros.tasks.question import MAX_VIEWS, Question
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import BOXED_KINDS, KINDS, Task
from triathlon_ros.toolbox import Toolbox


class Assessment(Protocol):
    def summary(self) -> dict[str, Any]:
        """At least `samples`, `hallucinated`, `accuracy`, `ok_share`, `ok_right` and `by_label`."""

    def lead_over(self, other: Any) -> dict[str, Any]:
        """Over another assessment on the same samples, with an interval clustered by group."""


@dataclass(frozen=True)
class Trial:
    """A question, and how the data is made harder. The damage is the same in every run."""

    toolbox: Toolbox
    question: Question
    box_error: float = 0.0
    depth_holes: float = 0.0
    quiet: bool = True
    wanted: Sequence[str] = ()  # for each sample, the label to ask for
    offers_depth: bool = False  # also to a task that doesn't read it, but fits to it
    # What the data says of its objects, by label, and more labels that count as symmetric.
    meshes: Mapping[str, Path] = field(default_factory=dict)
    symmetries: Mapping[str, Symmetry] = field(default_factory=dict)
    symmetric: Sequence[str] = ()

    @property
    def task(self) -> Task:
        return self.toolbox.tasks[self.question.task]

    @property
    def fits(self) -> bool:
        """Whether poses are fitted to depth. A modality that is named gets only what it reads."""
        return self.offers_depth and bool(self.task.surfaces) and not self.question.modality

    def assess(self, samples: Sequence[Sample]) -> Assessment:
        return pkgutil.resolve_name(KINDS[self.task.info.kind].assessment)(self, samples)

    def answers(
        self, samples: Sequence[Sample], skipped: Container[int] = ()
    ) -> Iterator[Answer | None]:
        """None where a task that needs depth had none to trust, and at the `skipped` indices."""
        task, modality = self.task, self.question.modality
        with_depth, takes_box = task.reads_depth(modality), task.info.kind in BOXED_KINDS
        if not skipped:
            check_samples(samples, with_depth and not task.without_depth(modality))
        with_depth |= self.fits or bool((task.examples or task.info.on_supports) and not modality)
        source, frame = None, None
        for index, sample in enumerate(tqdm(samples, 'eval', leave=False, disable=self.quiet)):
            if index in skipped:
                yield None
                continue
            if frame is None or sample.source != source:
                source, frame = sample.source, sample.source.load(with_depth)
            if frame.intrinsics is None and self.toolbox.needs(self.question).intrinsics:
                # Such a sample has no rotation to score, so any camera will do.
                lens = Intrinsics(*[max(frame.size)] * 2, *frame.whole.center)
                frame = replace(frame, intrinsics=lens)
            rng, box = np.random.default_rng(index), None
            if takes_box:
                box = _shifted(sample.box_in(frame), frame, self.box_error, rng)
            damaged = with_depth_holes(frame, self.depth_holes, rng)
            label = self.wanted[index] if self.wanted else ''
            question = replace(self.question, box=box, label=label)
            earlier = [each.source.load(with_depth) for each in self._other_views(index, samples)]
            (outcome,) = self.toolbox.answer(damaged, [question], earlier)
            yield None if isinstance(outcome, MissingDepth) else or_raise(outcome)

    def _other_views(self, index: int, samples: Sequence[Sample]) -> list[Sample]:
        """Of the same group, nearest in the data's order first."""
        if self.question.views < 2:
            return []
        others = [
            i for i, s in enumerate(samples) if s.group == samples[index].group and i != index
        ]
        return [samples[i] for i in sorted(others, key=lambda i: abs(i - index))[:MAX_VIEWS]]


def _shifted(box: Box, frame: Frame, error: float, rng: np.random.Generator) -> Box:
    """Moved by `error` of its size in a random direction, and resized by up to as much."""
    angle, (wider, taller) = rng.uniform(0, 2 * math.pi), rng.uniform(-error, error, 2)
    x = box.x + error * box.width * math.cos(angle)
    y = box.y + error * box.height * math.sin(angle)
    moved = replace(box, x=x, y=y).resized(box.width * (1 + wider), box.height * (1 + taller))
    inside = moved.clipped(*frame.size)
    return inside if inside.width and inside.height else box
