"""Teaching and forgetting, for a toolbox. It calls one of these methods at a time."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from triathlon_ros.errors import BadFrame, BadInput, TriathlonError, UnknownTask
from triathlon_ros.frames.crop import color_inside
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.upright import upright
from triathlon_ros.matching.gallery import Gallery, scores_of
from triathlon_ros.matching.matcher import ExampleMatcher
from triathlon_ros.tasks.catalog import NAMED
from triathlon_ros.tasks.examples import Example
from triathlon_ros.tasks.names import known_spelling
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.stored_examples import TEACHABLE
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.taught import label_in
from triathlon_ros.taught.folder import TaskFolder, locked, task_folders
from triathlon_ros.taught.lesson import (
    Forgotten,
    Lesson,
    TaughtView,
    folder_name,
    storable_name,
)
from triathlon_ros.taught.shown import Finder
from triathlon_ros.taught.taught_task import TaughtTask

if TYPE_CHECKING:
    from triathlon_ros.toolbox import Toolbox

MAX_TASKS = 100
# Most views of another thing score less than this, and few new sides of the same thing.
STRAY_SCORE = 0.1


class Teacher:
    def __init__(self, root: Path, finder: Finder, warn: Callable[[str], None]) -> None:
        self.root, self._finder, self._warn = root, finder, warn
        self._served: dict[str, TaughtTask] = {}

    def names(self) -> dict[str, Path]:
        """Of the tasks that have labels on disk, with their folders."""
        try:
            return task_folders(self.root)
        except OSError as error:
            self._warn(f"the teach folder {self.root} can't be read: {error.strerror}")
            return {}

    def load_all(self, toolbox: Toolbox) -> None:
        """The tasks that are made of views alone."""
        for name in self.names():
            try:
                if name not in toolbox.tasks:
                    self._serve(toolbox, self._open(toolbox, name))
            except TriathlonError as error:
                self._warn(str(error))

    def load(self, toolbox: Toolbox, source: Task | str) -> Task:
        """A file's task with the views that it was taught, or by its name a task of views."""
        if isinstance(source, str):
            name = known_spelling(source, self.names())
            self._serve(toolbox, taught := self._open(toolbox, name))
            if not taught.task.info.labels:
                raise UnknownTask(f"the task '{source}' has no views in {self.root}")
            return taught.task
        if (served := self._served.get(source.name)) and source is served.task:
            return source
        if source.info.kind in TEACHABLE and (path := self.names().get(source.name)):
            taught = self._caught_up(toolbox, TaskFolder(path), source)
            self._serve(toolbox, taught)
            return taught.task
        toolbox.serve(source)
        self.drop(source.name)
        return source

    def drop(self, name: str) -> None:
        self._served.pop(name, None)

    def teach(self, toolbox: Toolbox, frame: Frame, lesson: Lesson) -> TaughtView:
        lesson = checked_lesson(lesson, toolbox.tasks)
        seen, names = toolbox.observe(frame), self.names()
        name = known_spelling(lesson.task, [*toolbox.tasks, *names, *NAMED])
        if name not in names and len(names) >= MAX_TASKS:
            raise BadInput(f'{self.root} has {MAX_TASKS} tasks, which is the limit; remove one')
        taught = self._open(toolbox, name, lesson.kind)
        kind = checked_lesson(replace(lesson, task=name), {name: taught.base}).kind
        box = lesson.box
        if box is None and kind == 'object':
            box = self._finder.shown_box(toolbox, seen)
        box = frame.checked_box(box).clipped(*frame.size)
        if fault := taught.describer.picture_fault(seen, box):
            raise BadFrame(f"this view can't be taught: {fault}")
        example = taught.describer.remake(seen, box)
        depth_fault = seen.depth_fault(frame.whole) and seen.depth_fault(box)
        kept = upright(replace(frame, depth=None) if depth_fault else frame, box, seen.turns)

        with locked(self.root):
            taught.catch_up()
            label = label_in(taught.task, lesson.label)
            before = taught.task
            view = taught.add(label, *kept, example)
        self._serve(toolbox, taught)

        views = taught.task.examples.views(label) if taught.task.examples else 0
        matcher = toolbox.predictor(name)
        resembles = matcher.resembles(example, label) if isinstance(matcher, ExampleMatcher) else ''
        remarks = [f"'{label}' of the task '{name}' has {views} view{'s' * (views > 1)}"]
        if not before.info.labels:
            remarks.append('the task is new')
        if resembles:
            remarks.append(f"this one looks like '{resembles}', so the two may be confused")
        # Another corner of a room is often unlike the others, and no box can go astray there.
        if kind == 'object' and _is_stray(before, label, example):
            remarks.append(
                'this one is unlike the others, so check its crop: if it shows something else, '
                'delete its folder and load the task'
            )
        if depth_fault and kind == 'object':
            remarks.append(f'it was taught by colour alone, since {depth_fault}')
        message = '; '.join([*remarks, f'it is kept in {view.path}'])
        crop = color_inside(frame, box).copy()
        return TaughtView(name, views, resembles, box, crop, frame.stamp, frame.frame_id, message)

    def forget(self, toolbox: Toolbox, task: str, label: str) -> Forgotten:
        task, label = storable_name('task', task), storable_name('label', label)
        names = self.names()
        name = known_spelling(task, [*toolbox.tasks, *names])
        if name not in names:
            toolbox.predictor(name)  # It raises if there is no such task.
        taught = self._open(toolbox, name)
        label = known_spelling(label, [*taught.task.info.labels, *taught.folder.views])
        self._check_forgettable(taught, label)
        with locked(self.root):
            taught.catch_up()
            self._check_forgettable(taught, label)
            spellings = taught.folder.spellings(label)
            views = sum(len(taught.folder.views[each]) for each in spellings)
            moved = [*map(taught.folder.forget, spellings)]
        taught.catch_up()
        if name in toolbox.tasks:
            self._serve(toolbox, taught)

        remarks = [f"'{label}' of the task '{name}' has lost its {views} view{'s' * (views > 1)}"]
        if label in taught.base.info.labels:
            remarks.append("it stays a label, since the task's file has it")
        if not taught.task.info.labels:
            remarks.append('that was its last label, so the task is gone')
        # Unlike `mv`, this works when the label has been taught again since.
        home = str(taught.folder.path / folder_name(label))
        undo = ' && '.join(shlex.join(['cp', '-r', f'{each}/.', home]) for each in moved)
        remarks.append(f'to undo this, run `{undo}` and load the task')
        return Forgotten(views, '; '.join(remarks))

    def _check_forgettable(self, taught: TaughtTask, label: str) -> None:
        if taught.folder.spellings(label):
            return
        name = taught.base.name
        if label in taught.base.info.labels:
            raise BadInput(
                f"'{label}' is in the file of the task '{name}', so it can't be forgotten"
            )
        labels = ', '.join([*taught.folder.views][:20]) or 'none'
        raise BadInput(f"the task '{name}' has no label '{label}'; it was taught: {labels}")

    def _open(self, toolbox: Toolbox, name: str, kind: str = '') -> TaughtTask:
        """As it is on disk now. `kind` is for a task that is new."""
        if (taught := self._served.get(name)) and taught.folder.path.is_dir():
            taught.catch_up()
            return taught
        folder = TaskFolder(self.names().get(name) or self.root / folder_name(name))
        if base := taught.base if taught else toolbox.tasks.get(name):
            return self._caught_up(toolbox, folder, base)
        folder.refresh()
        facts = [view.facts for views in folder.views.values() for view in views]
        # Alone, they would answer under that task's name, but without its labels.
        if facts and (name in NAMED or all(each.extends_file for each in facts)):
            raise UnknownTask(f"the views in {folder.path} wait for the task '{name}' to be loaded")
        if name in NAMED:
            raise UnknownTask(f"the shipped task '{name}' isn't loaded; load it, or name another")
        kind = facts[0].kind if facts else kind or 'object'
        return self._caught_up(toolbox, folder, toolbox.blank_task(name, kind))

    def _caught_up(self, toolbox: Toolbox, folder: TaskFolder, base: Task) -> TaughtTask:
        taught = TaughtTask(folder, base, toolbox.describer(base), self._warn)
        taught.catch_up()
        return taught

    def _serve(self, toolbox: Toolbox, taught: TaughtTask) -> None:
        name = taught.base.name
        if taught.task.info.labels:
            # Callers who name no task don't expect labels that someone has just made up.
            toolbox.serve(taught.task, may_be_default=taught.extends_file)
            self._served[name] = taught
        elif name in toolbox.tasks:
            toolbox.unload(name)


def _is_stray(task: Task, label: str, example: Example) -> bool:
    """Whether the box may have jumped to a neighbour, which would then pass for the label."""
    if not (task.examples and task.examples.views(label)):
        return False
    earlier, weights = Gallery([task.examples.by_label[label]]), task.examples.embedder.weights
    return scores_of(earlier.odds(example.astype('float32')[None], weights)).item() < STRAY_SCORE


def checked_lesson(lesson: Lesson, tasks: Mapping[str, Task]) -> Lesson:
    """With clean names, and the kind if a task tells it. It raises if no frame would do."""
    Question(box=lesson.box, kind=lesson.kind).check()
    name = known_spelling(storable_name('task', lesson.task), tasks)
    label, asked = storable_name('label', lesson.label), lesson.kind.strip().lower()
    kind = tasks[name].info.kind if name in tasks else asked
    if kind not in ('', *TEACHABLE):
        raise BadInput(
            f"views teach a task of kind object or scene, and '{name}' is of kind {kind[:80]}"
            + '; `triathlon teach MESHES` makes a pose task' * (kind == 'pose')
        )
    if asked and asked != kind:
        raise BadInput(f"the task '{name}' is of kind {kind}, not {asked[:80]}")
    if kind == 'scene' and lesson.box:
        raise BadInput('a scene is taught by the whole image, and takes no box')
    return Lesson(name, label, lesson.box, kind)
