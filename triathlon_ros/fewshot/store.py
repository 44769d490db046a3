"""The teach store: it keeps views on disk, and returns the tasks that they make."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from triathlon_ros.errors import BadFrame, BadInput, Busy, UnknownTask
from triathlon_ros.fewshot.gallery import Gallery, scores_of
from triathlon_ros.fewshot.lesson import Forgotten, Lesson, TaughtView
from triathlon_ros.fewshot.selection import FINDER, central_object
from triathlon_ros.fewshot.task import FolderTask, TaughtTask, blank_task, label_in
from triathlon_ros.fewshot.views import TaskFolder, folder_name, locked, storable_name, task_folders
from triathlon_ros.frames.crop import color_inside, upright
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.inference.streams import Streams
from triathlon_ros.names import known_spelling
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.catalog import NAMED, find_task
from triathlon_ros.tasks.examples import Example
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import TEACHABLE, read_task

if TYPE_CHECKING:
    from triathlon_ros.fewshot.scans import ScannedTask

MAX_TASKS = 100
# Most views of another object score less than this, and few new sides of the same object.
OUTLIER_SCORE = 0.1

Loaded = Mapping[str, Task]


class TeachStore:
    """For one thread at a time. The caller serves the tasks it gets, and notes them in `served`."""

    def __init__(self, root: Path, pool: Streams, warn: Callable[[str], None]) -> None:
        self.root, self._pool, self._warn = root, pool, warn
        self.served: dict[str, FolderTask] = {}  # These are not read from disk again.

    def teach(
        self, seen: Observation, lesson: Lesson, loaded: Loaded, finder: Predictor | None
    ) -> AddedView:
        """`finder` is the loaded `tabletop`, for a lesson without a box."""
        lesson, frame, names = checked_lesson(lesson, loaded), seen.frame, self.names()
        name = known_spelling(lesson.task, [*loaded, *names, *NAMED])
        if name not in names and len(names) >= MAX_TASKS:
            raise BadInput(f'{self.root} has {MAX_TASKS} tasks, which is the limit; remove one')
        taught = self.open(name, loaded, lesson.kind)
        kind = checked_lesson(replace(lesson, task=name), {name: taught.base}).kind

        # Find the object, and encode it.
        box = lesson.box
        if box is None and kind != 'scene':
            box = _central_box(seen, finder or self._shipped_finder)
        box = frame.checked_box(box).clipped(*frame.size)
        if not isinstance(taught, TaughtTask):
            segmenter = finder if isinstance(finder, Tabletop) else self._shipped_finder
            return self._scan(cast('ScannedTask', taught), seen, lesson, box, segmenter)
        if fault := taught.encoder.picture_fault(seen, box):
            raise BadFrame(f"this view can't be taught: {fault}")
        example = taught.encoder.example(seen, box)

        # Write the view, upright and without depth that can't be trusted.
        depth_fault = seen.depth_fault(frame.whole) and seen.depth_fault(box)
        kept = upright(replace(frame, depth=None) if depth_fault else frame, box, seen.turns)
        with locked(self.root):
            taught.refresh()
            before, label = taught.task, label_in(taught.task, lesson.label)
            view = taught.add(label, *kept, example)

        # Tell the user what to look out for.
        remarks = [] if before.info.labels else ['the task is new']
        # Another corner of a room is often unlike the others, and no box can go astray there.
        if kind == 'object' and _is_outlier(before, label, example):
            remarks.append(
                'this one is unlike the others, so check its crop: if it shows something else, '
                'delete its folder and load the task'
            )
        if depth_fault and kind == 'object':
            remarks.append(f'it was taught by colour alone, since {depth_fault}')
        remarks.append(f'it is kept in {view.path}')
        return AddedView(taught, label, example, frame, box, remarks)

    def _scan(
        self, taught: ScannedTask, seen: Observation, lesson: Lesson, box: Box, segmenter: Tabletop
    ) -> AddedView:
        label, before = label_in(taught.task, lesson.label), taught.task
        scan, files = taught.scanned(label, seen, box, segmenter.numbered(seen), not lesson.box)
        with locked(self.root):
            taught.refresh()
            if taught.task.surfaces.get(label) is not before.surfaces.get(label):
                raise Busy(f"another process has just changed the scan of '{label}'; try again")
            view = taught.add(label, scan, files)
        size = ' x '.join(f'{1000 * side:.0f}' for side in scan.model.bounds[1])
        remarks = [] if before.info.labels else ['the task is new']
        remarks += [f'its model measures {size} mm', f'it is kept in {view.path}']
        return AddedView(taught, label, None, seen.frame, view.info.box, remarks)

    def forget(self, task: str, label: str, loaded: Loaded) -> tuple[FolderTask, Forgotten]:
        task, label = storable_name('task', task), storable_name('label', label)
        names = [*loaded, *self.names()]
        if (name := known_spelling(task, names)) not in names:
            raise UnknownTask(f"there is no task '{name}'; loaded: {', '.join(loaded) or 'none'}")
        taught = self.open(name, loaded)
        label = known_spelling(label, [*taught.task.info.labels, *taught.folder.views])
        _check_forgettable(taught, label)
        with locked(self.root):
            taught.refresh()
            _check_forgettable(taught, label)
            spellings = taught.folder.spellings(label)
            views = sum(len(taught.folder.views[each]) for each in spellings)
            moved = [*map(taught.folder.forget, spellings)]
        taught.refresh()

        remarks = [f"'{label}' of the task '{name}' has lost its {views} view{'s' * (views > 1)}"]
        if label in taught.base.info.labels:
            remarks.append("it stays a label, since the task's file has it")
        if not taught.task.info.labels:
            remarks.append('that was its last label, so the task is gone')
        # Unlike `mv`, this works when the label has been taught again since.
        home = str(taught.folder.path / folder_name(label))
        undo = ' && '.join(shlex.join(['cp', '-r', f'{each}/.', home]) for each in moved)
        remarks.append(f'to undo this, run `{undo}` and load the task')
        return taught, Forgotten(views, '; '.join(remarks))

    def names(self) -> dict[str, Path]:
        """The folder of each task that has labels on disk."""
        try:
            return task_folders(self.root)
        except OSError as error:
            self._warn(f"the teach folder {self.root} can't be read: {error.strerror}")
            return {}

    def open(self, name: str, loaded: Loaded, kind: str = '') -> FolderTask:
        """The task as it is on disk now. `kind` is for a task that is new."""
        if (taught := self.served.get(name)) and taught.folder.path.is_dir():
            taught.refresh()
            return taught
        folder = TaskFolder(self.names().get(name) or self.root / folder_name(name))
        base = taught.base if taught else loaded.get(name)
        return self._with_views(base or self._blank(name, folder, kind), folder)

    def extend(self, task: Task) -> FolderTask | None:
        """A file's task with the views that it was taught. None if there are none."""
        if (taught := self.served.get(task.name)) and task is taught.task:
            return taught
        if _takes_views(task) and (path := self.names().get(task.name)):
            return self._with_views(task, TaskFolder(path))
        return None

    def _with_views(self, base: Task, folder: TaskFolder) -> FolderTask:
        if base.info.kind == 'pose' and base.is_taught:
            from triathlon_ros.fewshot.scans import ScannedTask  # Only scans need SciPy.

            return ScannedTask(folder, base, self._warn)
        return TaughtTask(folder, base, self._pool, self._warn)

    def _blank(self, name: str, folder: TaskFolder, kind: str) -> Task:
        """The base of a task that has no file."""
        folder.refresh()
        infos = [view.info for views in folder.views.values() for view in views]
        extend = [each.extends_file for each in infos if not each.is_recorded]
        # Alone, they would answer under that task's name, but without its labels.
        if (infos and name in NAMED) or (extend and all(extend)):
            raise UnknownTask(f"the views in {folder.path} wait for the task '{name}' to be loaded")
        if name in NAMED:
            raise UnknownTask(f"the shipped task '{name}' isn't loaded; load it, or name another")
        kind = infos[0].kind if infos else kind or 'object'
        return blank_task(name, kind, self._pool.backbone.id)

    @cached_property
    def _shipped_finder(self) -> Tabletop:
        return Tabletop(read_task(find_task(FINDER)), self._pool)


@dataclass(frozen=True, eq=False)
class AddedView:
    """A view that is on disk. Only the task, once it is served, can tell what it resembles."""

    taught: FolderTask
    label: str
    example: Example | None  # None of a scan
    frame: Frame
    box: Box
    remarks: list[str]

    def report(self, resembles: str) -> TaughtView:
        task, label, frame = self.taught.task, self.label, self.frame
        views = (
            task.examples.views(label) if task.examples else len(self.taught.folder.views[label])
        )
        remarks = [f"'{label}' of the task '{task.name}' has {views} view{'s' * (views > 1)}"]
        if resembles:
            remarks.append(f"this one looks like '{resembles}', so the two may be confused")
        crop, message = color_inside(frame, self.box).copy(), '; '.join(remarks + self.remarks)
        return TaughtView(
            task.name, views, resembles, self.box, crop, frame.stamp, frame.frame_id, message
        )


def checked_lesson(lesson: Lesson, tasks: Loaded) -> Lesson:
    """With clean names, and the kind if a task tells it. It raises if no frame would do."""
    Question(box=lesson.box, kind=lesson.kind).check()
    name = known_spelling(storable_name('task', lesson.task), tasks)
    label, asked = storable_name('label', lesson.label), lesson.kind.strip().lower()
    kind = tasks[name].info.kind if name in tasks else asked
    if kind not in ('', *TEACHABLE, 'pose'):
        raise BadInput(
            f"views teach a task of kind object, scene or pose, and '{name}' is of kind {kind[:80]}"
        )
    if name in tasks and not _takes_views(tasks[name]):
        raise BadInput(f"the pose task '{name}' was trained, and takes no scans; name a new task")
    if asked and asked != kind:
        raise BadInput(f"the task '{name}' is of kind {kind}, not {asked[:80]}")
    if kind == 'scene' and lesson.box:
        raise BadInput('a scene is taught by the whole image, and takes no box')
    return Lesson(name, label, lesson.box, kind)


def _takes_views(task: Task) -> bool:
    return task.info.kind in TEACHABLE or task.is_taught


def _central_box(seen: Observation, finder: Predictor) -> Box:
    question = Question(FINDER)
    try:
        if finder.needs(question).intrinsics:
            seen.require_intrinsics()
        found = finder.run(seen, question)
    except BadFrame as error:
        raise BadFrame(f"the thing can't be found: {error}; give a box around it") from None
    return central_object(seen, found).box


def _check_forgettable(taught: FolderTask, label: str) -> None:
    if taught.folder.spellings(label):
        return
    name = taught.base.name
    if label in taught.base.info.labels:
        raise BadInput(f"'{label}' is in the file of the task '{name}', so it can't be forgotten")
    labels = ', '.join([*taught.folder.views][:20]) or 'none'
    raise BadInput(f"the task '{name}' has no label '{label}'; it was taught: {labels}")


def _is_outlier(task: Task, label: str, example: Example) -> bool:
    """Whether the box may have jumped to a neighbour, which would then pass for the label."""
    if not (task.examples and task.examples.views(label)):
        return False
    earlier, weights = Gallery([task.examples.by_label[label]]), task.examples.embedder.weights
    return (
        scores_of(earlier.logits(example.astype('float32')[None], weights)).item() < OUTLIER_SCORE
    )
