"""One loaded task, and the way from a question to its answer."""

from __future__ import annotations

import difflib
from dataclasses import replace

import numpy as np

from triathlon_ros.errors import BadInput, BadTaskFile, MissingColor, MissingDepth, TriathlonError
from triathlon_ros.eye import BackboneEye
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.likeness import SIDE
from triathlon_ros.matching.matcher import Matcher
from triathlon_ros.streams import Stream, Streams
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.clusters import nearest_distance
from triathlon_ros.tasks.examples import LEAST_SCORE, Example
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.task import MIN_SCORE, Task


class TaskRunner:
    def __init__(
        self, task: Task, pool: Streams, require_depth: bool = False, is_warm: bool = False
    ) -> None:
        task.check_backbone(pool.backbone)
        self.task, self.kind, self.pool = task, KINDS[task.info.kind], pool
        self._default_modality = task.info.modality if require_depth else None
        self.streams = {
            name: pool.load(task.streams[name], spec, task.int8_at(name, pool.precision))
            for name, spec in task.info.inputs.items()
        }
        self._eye = BackboneEye(pool)
        self._trained = task.without_examples()
        self.matcher = Matcher(task.examples, task.info.kind, pool) if task.examples else None
        if not is_warm:
            self.warm_up()

    def foresee(self, seen: Observation, question: Question) -> None:
        """Begin the passes that `run` will need, unless its checks find fault with depth."""
        task, wanted = self._trained, question.modality or self._default_modality
        if task.is_taught or self._searches(question) or not seen.frame.has_color:
            return
        lacks_depth = seen.frame.depth is None and task.reads_depth(wanted)
        if modality := self._modality(wanted, lacks_depth):
            box = seen.frame.checked_box(question.box)
            self.pool.foresee(self.streams_of(modality).values(), seen, box)

    def run(self, seen: Observation, question: Question) -> Answer:
        if not seen.frame.has_color and self._reads_color(question):
            raise MissingColor(
                f"the task '{self.task.name}' needs a picture, but {seen.frame.no_color}"
            )
        if self._searches(question):
            whole, min_score = seen.frame.whole, question.min_score or MIN_SCORE
            query = Query(self.task, 'rgbd', seen, whole, min_score, self._eye, question.label)
            return self.kind.search(replace(query, outlines=question.outlines))
        if self.task.is_taught or not self.matcher or question.modality == 'depth':
            return self._run(seen, question)
        trained = self._run(seen, replace(question, label=''))
        box, min_score = seen.frame.checked_box(question.box), question.min_score or LEAST_SCORE
        modality = 'rgb' if question.modality in ('rgb', 'hallucinated') else 'rgbd'
        query = Query(self.task, modality, seen, box, min_score, self._eye, question.label)
        return self.matcher.overruled(query, trained)

    def resembles(self, example: Example, label: str) -> str:
        """The other taught label that this view of `label` would pass for; empty if none."""
        return self.matcher.resembles(example, label) if self.matcher else ''

    def _run(self, seen: Observation, question: Question) -> Answer:
        task, box = self._trained, seen.frame.checked_box(question.box)
        wanted, is_boxed = question.modality or self._default_modality, question.box is not None

        depth_fault = seen.depth_fault(box) if task.reads_depth(wanted) else ''
        if not (modality := self._modality(wanted, bool(depth_fault))):
            raise MissingDepth(f"the task '{task.name}' needs depth, but {depth_fault}")
        min_score = question.min_score or task.least_score(modality)
        wishes = question.label, bool(question.modality), question.outlines
        query = Query(task, modality, seen, box, min_score, self._eye, *wishes)
        if task.is_taught and self.matcher:
            return replace(self.matcher.answer(query), depth_fault=depth_fault)
        if task.is_taught:
            return self.kind.finished(query, self.kind.taught_answer(query), is_boxed)

        # A network answers whatever it is shown, so a poor or strange picture overrules it.
        streams = self.streams_of(modality)
        colors = [each.spec for each in streams.values() if not each.spec.reads_depth]
        refusal = self.kind.picture_fault(query, colors[0]) if colors else ''

        features = self.pool.features(streams, seen, box)
        outputs = task.heads[modality](np.concatenate(list(features.values()), axis=-1))
        if not np.isfinite(outputs).all():
            raise TriathlonError(f"the task '{task.name}' gave outputs that are not finite")
        answer = self.kind.read_out(query, outputs, refusal or self._unfamiliar(features, modality))
        if seen.checks_depth and (dispute := self.kind.dispute(query, features, answer)):
            answer = self.kind.read_out(query, outputs, dispute)
        if task.info.on_supports and seen.frame.depth is not None:
            # Its network may read only colour, but it leaves to depth whatever that misses.
            depth_fault = seen.depth_fault(box)
            if depth_fault and answer.recognized and not answer.detections:
                answer = replace(answer, refusal="colour shows no thing, and depth can't be used")
        return replace(self.kind.finished(query, answer, is_boxed), depth_fault=depth_fault)

    def _modality(self, wanted: str | None, lacks_depth: bool) -> str:
        """From hallucinated depth where the camera's can't be trusted; empty if nothing will do."""
        if lacks_depth:
            return self.task.without_depth(wanted)
        return self._trained.checked_modality(wanted)

    def needs(self, question: Question) -> Needs:
        task, kind, wanted = self.task, self.kind, question.modality or self._default_modality
        if searches := self._searches(question):
            self._check_search(question)
        if question.box is not None and not kind.takes_box:
            raise BadInput(
                f"the task '{task.name}' is of kind {task.info.kind}, and takes no box: "
                'it looks at the whole image'
            )
        if question.box_task and not kind.detects:
            raise BadInput(f"box_task needs a task that detects, and '{task.name}' doesn't")
        if question.views > 1 and not kind.joins_views:
            raise BadInput(f"views is for a scene, and '{task.name}' is of kind {task.info.kind}")
        if question.label and question.label not in task.info.labels:
            near = difflib.get_close_matches(question.label[:80], task.info.labels, 5, cutoff=0)
            raise BadInput(
                f"the task '{task.name}' has no label '{question.label[:80]}'; "
                f'the nearest are {", ".join(near)}'
            )
        if searches:
            return Needs(Depth.REQUIRED, intrinsics=True, color=self._reads_color(question))
        measures = kind.gives_position or (task.examples and kind.takes_box and not task.is_taught)
        depth = Depth.OPTIONAL if measures else Depth.UNUSED
        if task.reads_depth(wanted):
            depth = Depth.PREFERRED if task.without_depth(wanted) else Depth.REQUIRED
        return Needs(depth, kind.needs_intrinsics, self._reads_color(question))

    def _reads_color(self, question: Question) -> bool:
        """Meshes without colours need no picture, and nor does a network that reads only depth."""
        task = self.task
        if self.kind.fits_surfaces and (task.is_taught or self._searches(question)):
            sought = (s for label, s in task.surfaces.items() if question.label in ('', label))
            return any(each.colors.size for each in sought)
        if self.matcher and (task.is_taught or question.modality != 'depth'):
            return True
        return (question.modality or task.info.modality) != 'depth'

    def _searches(self, question: Question) -> bool:
        """Whether a task that keeps meshes is asked to detect them."""
        return question.kind == 'detect' and self.kind.fits_surfaces

    def _check_search(self, question: Question) -> None:
        task, name = self.task, self.task.name
        if not task.surfaces:
            raise BadInput(
                f"the task '{name}' has no meshes to find; add them with `triathlon teach MESHES "
                '--from TASK`, or name it as the box_task of a task that detects'
            )
        if question.label in task.info.labels and question.label not in task.surfaces:
            raise BadInput(f"the task '{name}' has no mesh of {question.label} to find")
        if question.box is not None or question.box_task:
            raise BadInput(
                f"to find its meshes, the task '{name}' takes no box and no box_task: it looks at "
                'the whole image, and each follow_up is a pose'
            )
        if question.modality not in (None, '', 'rgbd'):
            raise BadInput(f'meshes are found from rgbd, not from {question.modality[:80]}')

    def streams_of(self, modality: str) -> dict[str, Stream]:
        return {name: self.streams[name] for name in self.task.info.streams_of(modality)}

    def warm_up(self) -> None:
        """The first pass allocates and picks kernels; no request should wait for that."""
        for modality in {self.task.info.modality, 'hallucinated'} & self.task.heads.keys():
            streams = list(self.streams_of(modality).values())
            grey = [np.zeros((3, *each.spec.size[::-1]), np.float32) for each in streams]
            if not all(np.isfinite(each).all() for each in self.pool.run(streams, grey)):
                raise BadTaskFile(f"the task '{self.task.name}' is damaged: a stream overflows")
        if self.task.is_taught and any(each.colors.size for each in self.task.surfaces.values()):
            self._eye([np.zeros((SIDE, SIDE, 3), np.float32)])

    def _unfamiliar(self, features: dict[str, np.ndarray], modality: str) -> str:
        for streams, limit in self.task.distance_limits(modality):
            distance = nearest_distance(self.task.clusters, {n: features[n] for n in streams})
            if distance > limit:
                return (
                    f"this is unlike anything that the task '{self.task.name}' was trained on: "
                    f'its distance to the nearest label is {distance:.2f}, above {limit:.2f}'
                )
        return ''
