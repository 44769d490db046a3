"""The task that a folder's views make, alone or on top of a task file."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.frames.files import read_color, read_depth
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.matching.describer import Describer
from triathlon_ros.streams import Streams
from triathlon_ros.tasks.examples import LENGTH, Example
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.taught import embedder_of, with_examples
from triathlon_ros.taught.folder import TaskFolder
from triathlon_ros.taught.view import StoredView, view_files

FAULTS_NAMED = 5


class TaughtTask:
    """`base` is the file's task, or a blank one. `task` is that with the views."""

    def __init__(
        self, folder: TaskFolder, base: Task, pool: Streams, warn: Callable[[str], None]
    ) -> None:
        base.check_backbone(pool.backbone)
        self.describer = Describer(embedder_of(base), base.info.kind, pool)
        self.folder, self.base, self.task, self._warn = folder, base, base, warn
        self._examples: dict[StoredView, Example | None] = {}  # None: the view is of no use
        self._reported: set[str] = set()
        self._revision: int | None = None  # of the folder, that `task` is made of
        self.catch_up()

    @property
    def extends_file(self) -> bool:
        return bool(self.base.info.labels)

    def catch_up(self) -> None:
        """With the folder, which another node or a person may have changed."""
        self.folder.refresh()
        if self._revision == self.folder.revision:
            return
        labels = {view: label for label, views in self.folder.views.items() for view in views}
        faults, known = self.folder.faults, self._examples
        examples = {v: known[v] if v in known else self._example(v, faults) for v in labels}
        has_lost = not known.keys() <= labels.keys()
        new: dict[str, list[Example]] = {}
        for view, example in examples.items():
            if example is not None and (has_lost or view not in known):
                new.setdefault(labels[view], []).append(example)
        start = self.base if has_lost else self.task
        self.task, self._examples = _with_usable_labels(start, new, faults), examples
        self._revision = self.folder.revision
        self._report([fault for fault in faults if fault not in self._reported])

    def add(self, label: str, frame: Frame, box: Box, example: Example) -> StoredView:
        """Call it with the teach folder locked. On failure nothing changes."""
        kind = self.base.info.kind
        if any(views[0].info.kind != kind for views in self.folder.views.values()):
            raise BadInput(
                f'{self.folder.path} has views of another kind than {kind}; '
                'move it away, or teach another task'
            )
        task = with_examples(self.task, {label: [example]})
        view = self.folder.add(label, view_files(frame, box, kind, self.extends_file))
        view.cache(self.describer.id, example.tobytes())
        self.task, self._examples[view] = task, example
        return view

    def _example(self, view: StoredView, faults: list[str]) -> Example | None:
        """The one that is kept, unless the stream has changed since."""
        try:
            if view.info.kind != self.base.info.kind:
                raise BadInput(f'it is of kind {view.info.kind}, and the task is not')
            cached = np.frombuffer(view.cached(self.describer.id) or b'', np.float16)
            if cached.size == LENGTH:
                return cached
            color, depth = view.pictures
            metres = read_depth(depth) if depth else None
            frame = Frame(read_color(color), metres, view.info.intrinsics)
            # A taught view has passed its checks, and as a JPEG it might just fail them.
            seen = Observation(frame, checks_depth=view.info.is_recorded)
            describe = self.describer.describe if view.info.is_recorded else self.describer.remake
            example = describe(seen, view.info.box)
        except TriathlonError as error:
            faults.append(f'{view.path}: {error}')
            return None
        view.cache(self.describer.id, example.tobytes())
        return example

    def _report(self, faults: list[str]) -> None:
        self._reported.update(faults)
        for fault in faults[:FAULTS_NAMED]:
            self._warn(f"the task '{self.base.name}' goes without a view: {fault}")
        if more := faults[FAULTS_NAMED:]:
            self._warn(f"the task '{self.base.name}' goes without {len(more)} more views")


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
