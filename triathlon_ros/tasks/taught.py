"""Make a task of examples, or of another task and more examples. No task is ever changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from triathlon_ros import __version__
from triathlon_ros.errors import BadInput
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
from triathlon_ros.tasks.names import checked_name, known_spelling
from triathlon_ros.tasks.stored_examples import TEACHABLE, shipped_embedder
from triathlon_ros.tasks.task import TAUGHT, Calibration, Task, TaskInfo


def blank_task(name: str, kind: str, backbone: BackboneId) -> Task:
    """To add examples to. Until it has some, it can't be loaded or written."""
    _check_kind(kind)
    modalities = ('rgb', 'rgbd') if kind == 'object' else ('rgb',)
    calibration = dict.fromkeys(modalities, Calibration(min_score=LEAST_SCORE))
    info = TaskInfo(kind, TAUGHT, (), modalities[0], {}, backbone, calibration)
    return Task(name, replace(info, training={'version': __version__}), {}, {})


def embedder_of(task: Task) -> Embedder:
    """The one that describes views for this task: its own, or else today's."""
    _check_kind(task.info.kind)
    return task.examples.embedder if task.examples else shipped_embedder(task.info.kind)


def label_in(task: Task, label: str) -> str:
    """As the task spells it, if it has it in another case or with other separators."""
    return _spelled(label, task.info.labels)


def with_examples(
    task: Task, new: Mapping[str, Sequence[Example]], is_limited: bool = True
) -> Task:
    """They must be from `embedder_of(task)`. A label that the task has gains them.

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
    return _taught(task, Examples(embedder, by_label))


def _spelled(label: str, labels: Sequence[str]) -> str:
    return label if label in labels else known_spelling(checked_name('label', label), labels)


def _taught(task: Task, examples: Examples) -> Task:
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
