"""Tasks with examples: made from scratch, on top of a task file, or from a folder of views.

A task is never changed. Adding examples makes a new one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.fewshot.views import StoredView, TaskFolder, view_files
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.streams import Streams
from triathlon_ros.names import checked_name, known_spelling
from triathlon_ros.tasks.backbone import BackboneId
from triathlon_ros.tasks.examples import (
    LEAST_SCORE,
    LENGTH,
    MAX_LABELS,
    MAX_VIEWS,
    MAX_VIEWS_A_LABEL,
    Embedder,
    Example,
    Examples,
    ExamplesInfo,
)
from triathlon_ros.tasks.task import TAUGHT, Calibration, Task, TaskInfo
from triathlon_ros.tasks.task_file import TEACHABLE, shipped_embedder
from triathlon_ros.version import __version__

FAULTS_NAMED = 5  # in warnings about views that are left out


class FolderTask(ABC):
    """Keeps `task` in step with a folder of views. `base` is the file's task, or a blank one."""

    def __init__(self, folder: TaskFolder, base: Task, warn: Callable[[str], None]) -> None:
        self.folder, self.base, self.task, self._warn = folder, base, base, warn
        self._reported: set[str] = set()
        self._revision: int | None = None  # of the folder, that `task` is made of
        self.refresh()

    @property
    def extends_file(self) -> bool:
        return bool(self.base.info.labels)

    def refresh(self) -> None:
        """Read the folder again, since another node or a person may have changed it."""
        self.folder.refresh()
        if self._revision != self.folder.revision:
            self.task, self._revision = (
                self._read(faults := self.folder.faults),
                self.folder.revision,
            )
            self._report([fault for fault in faults if fault not in self._reported])

    @abstractmethod
    def _read(self, faults: list[str]) -> Task:
        """With the folder's views. It adds to `faults` why any is left out."""

    def _check_kind(self) -> None:
        kind = self.base.info.kind
        if any(views[0].info.kind != kind for views in self.folder.views.values()):
            raise BadInput(
                f'{self.folder.path} has views of another kind than {kind}; '
                'move it away, or teach another task'
            )

    def _report(self, faults: list[str]) -> None:
        self._reported.update(faults)
        for fault in faults[:FAULTS_NAMED]:
            self._warn(f"the task '{self.base.name}' goes without a view: {fault}")
        if more := faults[FAULTS_NAMED:]:
            self._warn(f"the task '{self.base.name}' goes without {len(more)} more views")


class TaughtTask(FolderTask):
    """Its views are examples of objects or scenes."""

    def __init__(
        self, folder: TaskFolder, base: Task, pool: Streams, warn: Callable[[str], None]
    ) -> None:
        base.check_backbone(pool.backbone)
        self.encoder = ViewEncoder(embedder_of(base), base.info.kind, pool)
        self._examples: dict[StoredView, Example | None] = {}  # None: the view is of no use
        super().__init__(folder, base, warn)

    def _read(self, faults: list[str]) -> Task:
        labels = {view: label for label, views in self.folder.views.items() for view in views}
        known = self._examples
        examples = {v: known[v] if v in known else self._example(v, faults) for v in labels}
        has_lost = not known.keys() <= labels.keys()
        new: dict[str, list[Example]] = {}
        for view, example in examples.items():
            if example is not None and (has_lost or view not in known):
                new.setdefault(labels[view], []).append(example)
        start = self.base if has_lost else self.task
        task, self._examples = _with_usable_labels(start, new, faults), examples
        return task

    def add(self, label: str, frame: Frame, box: Box, example: Example) -> StoredView:
        """Call it with the teach folder locked. On failure nothing changes."""
        self._check_kind()
        kind = self.base.info.kind
        task = with_examples(self.task, {label: [example]})
        view = self.folder.add(label, view_files(frame, box, kind, self.extends_file))
        view.cache(self.encoder.id, example.tobytes())
        self.task, self._examples[view] = task, example
        return view

    def _example(self, view: StoredView, faults: list[str]) -> Example | None:
        """From the view's cache, unless the embedder has changed since."""
        try:
            if view.info.kind != self.base.info.kind:
                raise BadInput(f'it is of kind {view.info.kind}, and the task is not')
            cached = np.frombuffer(view.cached(self.encoder.id) or b'', np.float16)
            if cached.size == LENGTH:
                return cached
            # A taught view has passed its checks, and as a JPEG it might just fail them.
            seen = Observation(view.frame(), checks_depth=view.info.is_recorded)
            encode = self.encoder.checked_example if view.info.is_recorded else self.encoder.example
            example = encode(seen, view.info.box)
        except TriathlonError as error:
            faults.append(f'{view.path}: {error}')
            return None
        view.cache(self.encoder.id, example.tobytes())
        return example


def blank_task(name: str, kind: str, backbone: BackboneId) -> Task:
    """To add examples or object models to. Until it has some, it can't be loaded or written."""
    if kind == 'pose':
        calibration = {'rgbd': Calibration()}
    else:
        _check_kind(kind)
        modalities = ('rgb', 'rgbd') if kind == 'object' else ('rgb',)
        calibration = dict.fromkeys(modalities, Calibration(min_score=LEAST_SCORE))
    info = TaskInfo(kind, TAUGHT, (), next(iter(calibration)), {}, backbone, calibration)
    return Task(name, replace(info, training={'version': __version__}), {}, {})


def embedder_of(task: Task) -> Embedder:
    """The task's own, or the shipped one if the task has no examples yet."""
    _check_kind(task.info.kind)
    return task.examples.embedder if task.examples else shipped_embedder(task.info.kind)


def label_in(task: Task, label: str) -> str:
    """As the task spells it, if it has it in another case or with other separators."""
    return _spelled(label, task.info.labels)


def with_examples(
    task: Task, new: Mapping[str, Sequence[Example]], is_limited: bool = True
) -> Task:
    """The examples must be from `embedder_of(task)`. A label that the task has gains them.

    The limits are for new views. Those already on disk all count, or a label would vanish.
    """
    embedder = embedder_of(task)
    by_label = dict(task.examples.by_label) if task.examples else {}
    for given, examples in new.items():
        if not len(examples):
            continue
        label = _spelled(given, [*task.info.labels, *by_label])
        if any(each.shape != (LENGTH,) or not np.isfinite(each).all() for each in examples):
            raise BadInput(f"an example of '{label}' was not described as this task's are")
        by_label[label] = np.array([*by_label.get(label, ()), *examples], np.float16)
        if is_limited:
            _check_limit(len(by_label[label]), MAX_VIEWS_A_LABEL, f"views of '{label}'")
    if is_limited:
        _check_limit(len(by_label), MAX_LABELS, 'taught labels')
        _check_limit(sum(map(len, by_label.values())), MAX_VIEWS, 'views')
    return _with_only(task, Examples(embedder, by_label))


def _spelled(label: str, labels: Sequence[str]) -> str:
    return label if label in labels else known_spelling(checked_name('label', label), labels)


def _with_only(task: Task, examples: Examples) -> Task:
    trained = task.without_examples()
    if task.is_taught:
        # Views from photos have no size, and a task of those has no use for depth.
        is_sized = any(stack[:, -1].any() for stack in examples.by_label.values())
        trained = replace(trained, info=replace(trained.info, modality=('rgb', 'rgbd')[is_sized]))
    if not examples.by_label:
        return trained
    own = trained.info.labels
    info = replace(
        trained.info,
        labels=tuple(dict.fromkeys([*own, *examples.by_label])),
        examples=ExamplesInfo(examples.embedder.info, len(own)),
    )
    return replace(trained, info=info, examples=examples)


def _check_kind(kind: str) -> None:
    if kind not in TEACHABLE:
        raise BadInput(f"views teach a task of kind object or scene, not one of kind '{kind[:80]}'")


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadInput(f'a task can have at most {limit} {what}, and this would make {count}')


def _with_usable_labels(task: Task, new: dict[str, list[Example]], faults: list[str]) -> Task:
    """A folder that was renamed by hand may have a name that no label can have."""
    try:
        return with_examples(task, new, is_limited=False) if new else task
    except BadInput as error:
        if len(new) == 1:
            faults.append(str(error))
            return task
    for label, examples in new.items():
        task = _with_usable_labels(task, {label: examples}, faults)
    return task
