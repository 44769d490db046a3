"""The Python API: load tasks onto one backbone, and ask them about frames."""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from triathlon_ros.detection.detector import Detector
from triathlon_ros.errors import BadInput, BadTaskFile, MissingColor, TriathlonError, UnknownTask
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.fewshot.lesson import Forgotten, Lesson, TaughtView
from triathlon_ros.fewshot.predictor import ExampleMatcher
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.fewshot.store import TeachStore
from triathlon_ros.fewshot.task import FolderTask, blank_task, embedder_of
from triathlon_ros.frames.crop import points_on
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Checks, Observation, quarter_turns
from triathlon_ros.inference.devices import create_engine
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.inference.streams import Streams
from triathlon_ros.inference.view_width import ViewWidth
from triathlon_ros.names import known_spelling
from triathlon_ros.pose.predictor import MeshPose, RotationNetwork
from triathlon_ros.pose.symmetry import mended
from triathlon_ros.recognition.classifier import Classifier
from triathlon_ros.recognition.multiview import ANY_SCORE, averaged, different_views, overreaches
from triathlon_ros.scheduler import checkpoint
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, Shape, attempt, or_raise
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import NAMED, SHIPPED, find_task, find_tasks
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.question import MAX_VIEWS, Needs, Question, check_questions
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task

_log = logging.getLogger(__name__)
SPINS = 36  # that a planner is given about a free axis


class Toolbox:
    """Tasks that share one backbone. Any thread may ask, teach, load or unload at any time.

    `tasks` are names of shipped tasks, files or folders. `backbone` is the path of the ResNet-18
    weights, if they are not the cached default. `warn` hears of damaged views in `teach_folder`.
    The others are as the node's parameters, but there is no `teach_folder` unless it is given.
    """

    def __init__(
        self,
        tasks: Iterable[str | Path] | str | Path = SHIPPED,
        device: str = 'auto',
        backbone: str | Path | None = None,
        precision: str = 'auto',
        memory_budget: int = 0,
        *,
        require_depth: bool = False,
        check_depth: bool = True,
        camera_rotation: int = 0,
        teach_folder: str | Path | None = None,
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        files = find_tasks([tasks] if isinstance(tasks, str | Path) else tasks)
        self._turns, self._require_depth = quarter_turns(camera_rotation), require_depth
        weights = load_backbone(backbone)
        self.engine = create_engine(device, weights, precision, memory_budget)
        self._streams = Streams(self.engine, weights, precision)
        self._check_depth, self._view_width = check_depth, ViewWidth(self._streams)
        self._checked: WeakKeyDictionary[Frame, Checks] = WeakKeyDictionary()
        # The first is held for an instant, and the second for all of a load or a lesson.
        self._lock, self._changing = threading.Lock(), threading.RLock()
        # Replaced and never changed, so that a call in flight finishes on the tasks it began with.
        self._predictors: dict[str, Predictor] = {}
        self._defaults: dict[str, str] = {}
        self._segmenter: Tabletop | None = None  # whose masks propose the poses of meshes
        root = Path(teach_folder).expanduser().absolute() if teach_folder else None
        self._store = root and TeachStore(root, self._streams, warn)
        for file in files:
            self.load(file)
        for name in self._store.names() if self._store else ():
            try:
                if name not in self.tasks:
                    self._serve_taught(self._required_store().open(name, self.tasks))
            except TriathlonError as error:
                warn(str(error))

    def answer(
        self, frame: Frame, questions: Sequence[Question], earlier: Sequence[Frame] = ()
    ) -> list[Outcome]:
        """For each question in turn, its `Answer`, or else the `TriathlonError` that it met.

        `earlier` are other views of the place, newest first, for a question with `views`.
        """
        check_questions(questions)
        tasks, seen = self.snapshot(), self.observe(frame)
        questions = [*map(tasks.spelled, questions)]
        tasks._foresee(seen, questions)
        return [attempt(tasks._answer_from_views, seen, each, earlier) for each in questions]

    def ask(
        self, task: str, frame: Frame, box: Box | None = None, modality: str | None = None
    ) -> Answer:
        return self._answer_one(frame, Question(task, box, modality=modality))

    def classify_object(
        self, frame: Frame, box: Box | None = None, task: str = '', min_score: float | None = None
    ) -> Answer:
        return self._answer_one(frame, Question(task, box, min_score, kind='object'))

    def estimate_pose(
        self,
        frame: Frame,
        box: Box | None = None,
        task: str = '',
        min_score: float | None = None,
        label: str = '',
    ) -> Answer:
        return self._answer_one(frame, Question(task, box, min_score, label=label, kind='pose'))

    def classify_scene(
        self,
        frame: Frame,
        task: str = '',
        min_score: float | None = None,
        earlier: Sequence[Frame] = (),
    ) -> Answer:
        views = MAX_VIEWS if earlier else 0
        question = Question(task, None, min_score, kind='scene', views=views)
        return or_raise(self.answer(frame, [question], earlier)[0])

    def detect_objects(
        self,
        frame: Frame,
        task: str = '',
        box_task: str = '',
        min_score: float | None = None,
        label: str = '',
        outlines: bool = False,
        masks: bool = False,
        roi: Box | None = None,
    ) -> Answer:
        """`box_task` names an object or pose task to run on every box.

        `task` may be a pose task with meshes, which then finds them, each with its pose.
        """
        question = Question(task, roi, min_score, box_task, label, 'detect', outlines=outlines)
        return self._answer_one(frame, replace(question, masks=masks))

    def get_model(self, task: str, label: str) -> Shape:
        """Of a pose task's mesh or scan, to plan grasps on."""
        Question(task, label=label).check()
        found = self.predictor(task, 'pose').task
        if (label := known_spelling(label, found.surfaces)) not in found.surfaces:
            raise BadInput(f"the task '{found.name}' has no mesh or scan of '{label[:80]}'")
        model, symmetry = found.surfaces[label], found.info.symmetries.get(label, Symmetry())
        symmetries = np.array([each.matrix for each in symmetry.motions(SPINS)])
        is_seen = np.arange(len(model.points)) < model.seen
        return Shape(model.points.copy(), model.normals.copy(), symmetries, is_seen)

    def _answer_one(self, frame: Frame, question: Question) -> Answer:
        return or_raise(self.answer(frame, [question])[0])

    def _foresee(self, seen: Observation, questions: Iterable[Question]) -> None:
        """So that the passes run while the checks are made."""
        for question in questions:
            with suppress(TriathlonError):  # Its answer will name the fault.
                checkpoint()
                self.needs(question)
                self.predictor(question.task, question.kind).foresee(seen, question)

    def _answer_from_views(
        self, seen: Observation, question: Question, earlier: Sequence[Frame]
    ) -> Answer:
        alone = self._answer(seen, question)
        if question.views < 2:
            return alone
        if not isinstance(earlier, Sequence) or not all(isinstance(f, Frame) for f in earlier):
            raise BadInput('earlier must be a list of Frame')
        loose = replace(question, min_score=ANY_SCORE, label='')
        # Earlier views never stand in for a present one that is dark, covered or strange.
        if not (present := self._answer(seen, loose)).recognized:
            return alone
        views = map(self.observe, different_views(seen.frame, earlier))
        outcomes = (attempt(self._answer, view, loose) for view in views)
        usable = (each for each in outcomes if isinstance(each, Answer) and each.recognized)
        if not (others := [*islice(usable, question.views - 1)]):
            return alone
        task = self.tasks[alone.task]
        least = question.min_score or task.least_score(alone.modality)
        joint = averaged([present, *others], least, question.label)
        taught = task.examples.by_label if task.examples else ()
        return alone if overreaches(joint, present, taught, question.min_score or 0) else joint

    def _answer(self, seen: Observation, question: Question) -> Answer:
        checkpoint()
        needs, predictor = self.needs(question), self.predictor(question.task, question.kind)
        if needs.color and not seen.frame.has_color:
            name, cause = predictor.task.name, seen.frame.no_color
            raise MissingColor(f"the task '{name}' needs a picture, but {cause}")
        if needs.intrinsics:
            seen.require_intrinsics()
        answer = predictor.run(seen, question)
        if question.masks and answer.detections:
            answer = replace(
                answer, detections=tuple(_with_points(seen, e) for e in answer.detections)
            )
        if not (question.box_task and answer.detections):
            return answer
        follow_ups = [self._follow_up(question, found.box) for found in answer.detections]
        self._foresee(seen, follow_ups)
        detections = (
            replace(found, follow_up=attempt(self._answer, seen, about))
            for found, about in zip(answer.detections, follow_ups, strict=True)
        )
        return replace(answer, detections=tuple(detections))

    def needs(self, question: Question) -> Needs:
        """What a frame must bring for this question. It raises if no frame would do."""
        question.check()
        question = self.spelled(question)
        predictor = self.predictor(question.task, question.kind)
        needs = replace(predictor.needs(question), color=predictor.reads_color(question))
        if question.box_task:
            return needs | self.needs(self._follow_up(question, Box(0, 0, 1, 1)))
        return needs

    def spelled(self, question: Question) -> Question:
        """With the label as its task spells it: `Coffee Mug` asks for `coffee_mug`."""
        with suppress(TriathlonError):  # `needs` names the fault.
            question.check()
            if question.label:
                labels = self.predictor(question.task, question.kind).task.info.labels
                return replace(question, label=known_spelling(question.label, labels))
        return question

    def observe(self, frame: Frame) -> Observation:
        """The frame with the checks that every answer from it must pass."""
        # A camera's frames can't change, so several requests about one check it once.
        is_fixed = isinstance(frame, Frame) and frame.is_read_only
        checks = self._checked.setdefault(frame, Checks()) if is_fixed else None
        segment = self._segmenter.numbered if self._segmenter else lambda seen: None
        return Observation(frame, self._turns, self._check_depth, self._view_width, checks, segment)

    def encoder(self, task: Task) -> ViewEncoder:
        """Of views to add to this task, which need not be loaded."""
        task.check_backbone(self._streams.backbone)
        return ViewEncoder(embedder_of(task), task.info.kind, self._streams)

    def blank_task(self, name: str, kind: str) -> Task:
        return blank_task(name, kind, self._streams.backbone.id)

    def _follow_up(self, question: Question, box: Box) -> Question:
        modality = self.predictor(question.box_task).task.heeded(question.modality)
        return Question(question.box_task, box, modality=modality)

    @property
    def tasks(self) -> dict[str, Task]:
        return {name: predictor.task for name, predictor in self._predictors.items()}

    @property
    def defaults(self) -> dict[str, str]:
        """The name of the task that answers for each kind when none is named."""
        kinds = {name: task.info.kind for name, task in self.tasks.items()}
        return {kind: name for kind, name in self._defaults.items() if kinds.get(name) == kind}

    def snapshot(self) -> Toolbox:
        """One that later loads and unloads leave as it is. It takes no memory to speak of."""
        with self._lock:
            return copy.copy(self)

    def teach(
        self, frame: Frame, task: str, label: str, box: Box | None = None, kind: str = ''
    ) -> TaughtView:
        """Add a view of a label, on disk before this returns. A new task is made, of `kind`.

        Without a box, an object is the thing nearest the middle. The kind `pose` scans it in.
        """
        with self._changing:
            store, lesson = self._required_store(), Lesson(task, label, box, kind)
            finder = self._predictors.get(FINDER)
            added = store.teach(self.observe(frame), lesson, self.tasks, finder)
            matcher = self.predictor(self._serve_taught(added.taught).name)
            if not isinstance(matcher, ExampleMatcher) or added.example is None:
                return added.report('')
            return added.report(matcher.resembles(added.example, added.label))

    def forget(self, task: str, label: str) -> Forgotten:
        """Remove the views of a taught label."""
        with self._changing:
            taught, forgotten = self._required_store().forget(task, label, self.tasks)
            if taught.task.name in self.tasks:
                self._serve_taught(taught)
            return forgotten

    def taught_views(self, task: Task) -> dict[str, int]:
        """How many each label has, of those that have any."""
        if task.examples:
            return {label: len(each) for label, each in task.examples.by_label.items()}
        taught = self._store.served.get(task.name) if self._store else None
        return {label: len(each) for label, each in taught.folder.views.items()} if taught else {}

    def _serve_taught(self, taught: FolderTask) -> Task:
        """A task that has lost its last label is unloaded."""
        task = taught.task
        if task.info.labels:
            # Callers who name no task don't expect labels that someone has just made up.
            self.serve(task, may_be_default=taught.extends_file)
            self._required_store().served[task.name] = taught
        elif task.name in self.tasks:
            self.unload(task.name)
        return task

    def _required_store(self) -> TeachStore:
        if not self._store:
            raise BadInput('taught views need a place: give the Toolbox a teach_folder')
        return self._store

    def has_views_of(self, name: str) -> bool:
        """Whether the teach folder has a task of this name, loaded or not."""
        names = self._store.names() if self._store else {}
        return known_spelling(name, names) in names.keys() - NAMED

    def load(self, source: str | Path | Task) -> Task:
        """Add a task, or replace the one of the same name. On failure nothing changes."""
        with self._changing:
            store = self._store
            if store and isinstance(source, str) and self.has_views_of(source):
                views = store.open(known_spelling(source, store.names()), self.tasks)
                if not (task := self._serve_taught(views)).info.labels:
                    raise UnknownTask(f"the task '{source}' has no views in {store.root}")
                return task
            task = source if isinstance(source, Task) else read_task(find_task(source))
            task = mended(task)
            if store and (taught := store.extend(task)):
                return self._serve_taught(taught)
            self.serve(task)
            if store:
                store.served.pop(task.name, None)
            return task

    def serve(self, task: Task, may_be_default: bool = True) -> Task:
        """As `load`, but the task as it is: the teach folder adds nothing to it."""
        old = self.tasks.get(task.name)
        # Only its examples have changed.
        is_warm = bool(old and old.streams is task.streams and old.surfaces == task.surfaces)
        predictor = _predictor_type(task)(task, self._streams, self._require_depth)
        if not is_warm:
            predictor.warm_up()
        if task.surfaces and not self._segmenter:
            with suppress(BadTaskFile):  # On another backbone, depth's own pieces stand in.
                self._segmenter = Tabletop(read_task(find_task(FINDER)), self._streams)
                self._segmenter.warm_up()
        name, kind = task.name, task.info.kind
        with self._lock:
            replaces = name in self._predictors
            if replaces and self._predictors[name].task.info.kind != kind:
                raise BadTaskFile(
                    f"the new task '{name}' is of kind {kind}, and the loaded one is not; "
                    'rename the file, or unload that one first'
                )
            self._predictors = self._predictors | {name: predictor}
            # A default keeps its place while unloaded: callers don't expect another's labels.
            if may_be_default and (name == kind or kind not in self._defaults):
                self._defaults = self._defaults | {kind: name}
        if replaces and task.streams and not is_warm:
            predictor.warm_up()  # Into the room that the old one has left.
        return task

    def unload(self, name: str) -> None:
        with self._changing, self._lock:
            gone = self.predictor(name)
            if self._store:
                self._store.served.pop(gone.task.name, None)
            self._predictors = {n: each for n, each in self._predictors.items() if each is not gone}

    def predictor(self, name: str = '', kind: str = '') -> Predictor:
        """The task called `name`, which must be of `kind`; without a name, that kind's default."""
        predictors = self._predictors
        predictor = predictors.get(
            known_spelling(name, predictors) if name else self.defaults.get(kind, '')
        )
        if predictor is None:
            wanted = f'default {kind[:80]} task' if kind and not name else f"task '{name[:80]}'"
            loaded = ', '.join(f'{n} ({each.task.info.kind})' for n, each in predictors.items())
            raise UnknownTask(f'there is no {wanted}; loaded: {loaded or "none"}')
        finds_meshes = kind == 'detect' and predictor.task.info.kind == 'pose'
        if kind and predictor.task.info.kind != kind and not finds_meshes:
            raise UnknownTask(
                f"the task '{name}' is of kind {predictor.task.info.kind}, not {kind[:80]}"
            )
        return predictor


def _with_points(seen: Observation, found: Detection) -> Detection:
    if found.mask is None or not found.position:
        return found
    return replace(found, points=points_on(seen.cleared, found.box, found.mask))


def _predictor_type(task: Task) -> type[Predictor]:
    if task.examples:
        return ExampleMatcher
    if task.info.kind == 'pose':
        return MeshPose if task.surfaces else RotationNetwork
    if task.info.kind == 'detect':
        return Tabletop if task.segments else Detector
    return Classifier
