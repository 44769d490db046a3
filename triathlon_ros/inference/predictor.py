"""One loaded task, and the way from a question to its answer. Each type of task has a subclass."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triathlon_ros.errors import BadInput, BadTaskFile, MissingDepth, TriathlonError
from triathlon_ros.frames.checks import BLANK, COVERED
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.streams import BackboneFeatures, Embed, Stream, Streams
from triathlon_ros.tasks.answer import Answer, Detection, common_support, joined
from triathlon_ros.tasks.folding import image_channels
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.regions import Region
from triathlon_ros.tasks.task import BOXED_KINDS, Calibration, Task

Features = dict[str, np.ndarray]  # by stream


@dataclass(frozen=True)
class Query:
    """A question as one head gets it, with its defaults filled in."""

    task: Task
    modality: str
    seen: Observation
    box: Box
    min_score: float
    eye: Embed
    label: str = ''
    names_modality: bool = False  # the caller did, and so asks for that head's own answer
    outlines: bool = False
    masks: bool = False
    depth_fault: str = ''  # why the modality is one without depth
    roi: Box | None = None  # where things are wanted; `box` is what the network is shown

    @property
    def region(self) -> Region:
        return Region(self.seen.frame, self.roi)

    @property
    def needs_masks(self) -> bool:
        """A thing's own pixels also tell whether it is to be ignored."""
        return self.masks or self.seen.frame.ignore is not None

    @property
    def calibration(self) -> Calibration:
        return self.task.info.calibration[self.modality]

    def reply(self, **parts: Any) -> Answer:
        frame = self.seen.frame
        return Answer(self.task.name, self.modality, frame.stamp, frame.frame_id, **parts)

    def reply_with(
        self, detections: Sequence[Detection], position_fault: str = '', doubt: str = ''
    ) -> Answer:
        """With those that the region wants. `doubt` is why the frame may hold more."""
        answer = self.reply(
            detections=tuple(detections),
            support=common_support(detections),
            doubt=doubt,
            # OK with no detections would say that nothing is there.
            refusal='' if detections else doubt,
            position_fault=joined(position_fault, doubt if detections else ''),
        )
        return self.region.narrowed(answer, self.masks)


class Predictor(ABC):
    def __init__(self, task: Task, pool: Streams, require_depth: bool = False) -> None:
        task.check_backbone(pool.backbone)
        self.task, self.pool, self._embed = task, pool, BackboneFeatures(pool)
        self._default_modality = task.info.modality if require_depth else None
        self.streams = {
            name: pool.load(task.streams[name], spec, task.int8_at(name, pool.precision))
            for name, spec in task.info.inputs.items()
        }

    def needs(self, question: Question) -> Needs:
        """What a frame must bring for this question. It raises if no frame would do."""
        task, kind, wanted = self.task, self.task.info.kind, self._wanted_modality(question)
        if question.box is not None and kind not in (*BOXED_KINDS, 'detect'):
            raise BadInput(
                f"the task '{task.name}' is of kind {kind}, and takes no box: "
                'it looks at the whole image'
            )
        if question.box_task and kind != 'detect':
            raise BadInput(f"box_task needs a task that detects, and '{task.name}' doesn't")
        if question.masks and 'detect' not in (kind, question.kind):
            raise BadInput(f"masks come with detections, and the task '{task.name}' gives none")
        if question.views > 1 and kind != 'scene':
            raise BadInput(f"views is for a scene, and '{task.name}' is of kind {kind}")
        if question.label and question.label not in task.info.labels:
            near = difflib.get_close_matches(question.label[:80], task.info.labels, 5, cutoff=0)
            raise BadInput(
                f"the task '{task.name}' has no label '{question.label[:80]}'; "
                f'the nearest are {", ".join(near)}'
            )
        if not task.reads_depth(wanted):
            return Needs(Depth.UNUSED)
        return Needs(Depth.PREFERRED if task.without_depth(wanted) else Depth.REQUIRED)

    def reads_color(self, question: Question) -> bool:
        return (question.modality or self.task.info.modality) != 'depth'

    def foresee(self, seen: Observation, question: Question) -> None:
        """Begin the passes that `run` will need, unless its checks find fault with depth."""
        if self.task.is_taught or not seen.frame.has_color:
            return
        wanted = self._wanted_modality(question)
        lacks_depth = seen.frame.depth is None and self.task.reads_depth(wanted)
        if modality := self._modality(wanted, lacks_depth):
            box = seen.frame.checked_box(question.box)
            self.pool.foresee(self.streams_of(modality).values(), seen, box)

    def run(self, seen: Observation, question: Question) -> Answer:
        query = self._query(seen, question)
        return replace(self.answer(query), depth_fault=query.depth_fault)

    @abstractmethod
    def answer(self, query: Query) -> Answer: ...

    def streams_of(self, modality: str) -> dict[str, Stream]:
        return {name: self.streams[name] for name in self.task.info.streams_of(modality)}

    def warm_up(self) -> None:
        """The first pass allocates and picks kernels; no request should wait for that."""
        for modality in {self.task.info.modality, 'hallucinated'} & self.task.heads.keys():
            named = self.streams_of(modality)
            streams = list(named.values())
            grey = [
                np.zeros((image_channels(self.task.streams[name]), *each.spec.size[::-1]), 'f')
                for name, each in named.items()
            ]
            if not all(np.isfinite(each).all() for each in self.pool.run(streams, grey)):
                raise BadTaskFile(f"the task '{self.task.name}' is damaged: a stream overflows")

    def _query(self, seen: Observation, question: Question) -> Query:
        task, wanted = self.task, self._wanted_modality(question)
        box = seen.frame.checked_box(question.box)
        depth_fault = seen.depth_fault(box) if task.reads_depth(wanted) else ''
        if not (modality := self._modality(wanted, bool(depth_fault))):
            raise MissingDepth(f"the task '{task.name}' needs depth, but {depth_fault}")
        min_score = question.min_score or task.least_score(modality)
        wishes = question.label, bool(question.modality), question.outlines, question.masks
        return Query(task, modality, seen, box, min_score, self._embed, *wishes, depth_fault)

    def _wanted_modality(self, question: Question) -> str | None:
        return question.modality or self._default_modality

    def _modality(self, wanted: str | None, lacks_depth: bool) -> str:
        """From hallucinated depth where the camera's can't be trusted; empty if nothing will do."""
        task = self.task
        return task.without_depth(wanted) if lacks_depth else task.checked_modality(wanted)

    def _infer(self, query: Query) -> tuple[Features, np.ndarray]:
        """The streams' features, and the head's outputs."""
        features = self.pool.features(self.streams_of(query.modality), query.seen, query.box)
        outputs = self.task.heads[query.modality](np.concatenate([*features.values()], axis=-1))
        if not np.isfinite(outputs).all():
            raise TriathlonError(f"the task '{self.task.name}' gave outputs that are not finite")
        return features, outputs

    def _color_input(self, query: Query) -> InputSpec | None:
        """A network answers whatever it is shown, so a poor picture must overrule it."""
        specs = (each.spec for each in self.streams_of(query.modality).values())
        return next((spec for spec in specs if not spec.reads_depth), None)


class Finder(Predictor):
    """A network that finds things. It looks closely at a small roi."""

    def needs(self, question: Question) -> Needs:
        return super().needs(question) | Needs(Depth.OPTIONAL, ignore=True)

    def foresee(self, seen: Observation, question: Question) -> None:
        close_up = Region(seen.frame, question.box).close_up()
        super().foresee(seen, replace(question, box=close_up))

    def run(self, seen: Observation, question: Question) -> Answer:
        def look(window: Box | None) -> Answer:
            query = replace(self._query(seen, replace(question, box=window)), roi=question.box)
            return replace(self.answer(query), depth_fault=query.depth_fault)

        region = Region(seen.frame, question.box)
        if not (close_up := region.close_up()):
            return look(None)
        close = look(close_up)
        if close.detections and not any(region.is_cut(d.box, close_up) for d in close.detections):
            return close
        # A thing may be too large for the close-up.
        whole = look(None)
        return close if (close.detections or close.doubt) and not whole.detections else whole


def picture_fault(seen: Observation, box: Box, spec: InputSpec, is_scene: bool = False) -> str:
    """Why the colour image won't do for a stream that sees it by `spec`."""
    cover = (seen.picture.fault or seen.picture.cover) if is_scene else ''
    return cover or seen.picture.box_fault(box, spec, seen.crop(spec, box), seen.turns)


def search_fault(seen: Observation, spec: InputSpec) -> str:
    """The same, to find things in. Only depth tells a bare wall from a cover over the camera."""
    box = seen.frame.whole
    fault = picture_fault(seen, box, spec, is_scene=True)
    if fault not in (BLANK, COVERED) or seen.frame.depth is None:
        return fault
    sees_depth = np.median(seen.frame.depth[::8, ::8]) > 0 and not seen.depth_fault(box)
    is_wall = sees_depth and seen.picture.is_lit and not seen.picture.is_mostly_black
    return '' if is_wall else fault
