"""An object or scene task from the labelled views of a data set, and how well it knows them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
from numpy.random import default_rng
from tqdm import tqdm

from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.datasets.splits import learned_record
from triathlon_ros.errors import BadData
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.fewshot.gallery import Gallery, scores_of
from triathlon_ros.fewshot.task import embedder_of, label_in, with_examples
from triathlon_ros.tasks.examples import (
    LEAST_SCORE,
    MAX_LABELS,
    MAX_VIEWS,
    MAX_VIEWS_A_LABEL,
    Example,
    Weights,
)
from triathlon_ros.tasks.task import Task
from triathlon_ros.toolbox import Toolbox

FOLDS, ASKED_A_FOLD = 5, 200

Described = dict[str, dict[Sample, Example]]  # by label


@dataclass(frozen=True)
class Checked:
    """A view in cross-validation: its label, and the answer of a gallery without it."""

    truth: str
    best: str
    is_ok: bool


def taught_from(
    toolbox: Toolbox, task: Task, dataset: Dataset, views: int | None = None, quiet: bool = True
) -> tuple[Task, list[Checked]]:
    """With the training split's views: `views` of each label, or as many as a task can have."""
    by_label: dict[str, list[Sample]] = {}
    for sample in dataset.train:
        by_label.setdefault(sample.label, []).append(sample)
    if len(by_label) > MAX_LABELS:
        raise BadData(f'{dataset.path} has {len(by_label)} labels; the limit is {MAX_LABELS}')
    for label in by_label:
        label_in(task, label)  # It raises now, and not after all the work.
    most = views or min(MAX_VIEWS_A_LABEL, MAX_VIEWS // max(len(by_label), 1))
    if not views and any(len(samples) > most for samples in by_label.values()):
        dataset.remarks.append(f'only {most} views of a label are taken, to stay within the limits')
    encoder = toolbox.encoder(task)
    waiting = {label: _most_varied_first(by_label[label]) for label in sorted(by_label)}
    described = _described(toolbox, encoder, dataset, waiting, most, quiet)
    if not described:
        raise BadData('; '.join([f'{dataset.path} has no view to teach with', *dataset.notes()]))
    task = with_examples(task, {label: [*each.values()] for label, each in described.items()})
    used = replace(dataset, train=[sample for each in described.values() for sample in each])
    training = task.info.training | learned_record(used, task.info.training)
    checked = [*_cross_validated(described, embedder_of(task).weights)]
    return replace(task, info=replace(task.info, training=training)), checked


def _most_varied_first(samples: Sequence[Sample]) -> list[Sample]:
    """Each group in turn, and in a group, from all along it: neighbours are much alike."""
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.group, []).append(sample)
    rounds = zip_longest(*map(_spread_out, _spread_out([*groups.values()])))
    return [sample for each in rounds for sample in each if sample]


def _spread_out(items: list) -> list:
    """In an order whose every beginning covers them evenly."""
    return [items[n] for n in sorted(range(len(items)), key=lambda n: f'{n:032b}'[::-1])]


def _described(
    toolbox: Toolbox,
    encoder: ViewEncoder,
    dataset: Dataset,
    waiting: dict[str, list[Sample]],
    most: int,
    quiet: bool,
) -> Described:
    """A view that no answer would be given from makes way for the next."""
    described: Described = {label: {} for label in waiting}
    while True:
        batch: list[Sample] = []
        for label, samples in waiting.items():
            lacking = most - len(described[label])
            batch, waiting[label] = batch + samples[:lacking], samples[lacking:]
        if not batch:
            break
        source = seen = None
        for sample in tqdm(sorted(batch, key=lambda s: str(s.source)), leave=False, disable=quiet):
            whole = sample.as_recorded or sample
            if seen is None or whole.source != source:
                source, seen = whole.source, toolbox.observe(whole.source.load(encoder.takes_box))
            box = whole.box_in(seen.frame) if encoder.takes_box else seen.frame.whole
            if encoder.picture_fault(seen, box):
                dataset.leave_out('views that are blank, dark, blurred or too small', sample.source)
            else:
                described[sample.label][sample] = encoder.example(seen, box)
    for label in (label for label, each in described.items() if not each):
        dataset.leave_out('labels without a view to teach with', label)
    return {label: each for label, each in described.items() if each}


def _cross_validated(described: Described, weights: Weights) -> Iterator[Checked]:
    """Each part of the views against the others. A group stays whole, if its label has another."""
    labels = [*described]
    stacks = [np.array([*each.values()], np.float32) for each in described.values()]
    folds = [_folds([sample.group for sample in each]) for each in described.values()]
    owners = np.repeat(np.arange(len(labels)), [len(stack) for stack in stacks])
    views, fold_of = np.concatenate(stacks), np.concatenate(folds)
    for fold in np.unique(fold_of[fold_of >= 0]):
        gallery = Gallery([stack[own != fold] for stack, own in zip(stacks, folds, strict=True)])
        asked = default_rng(0).permutation(np.flatnonzero(fold_of == fold))[:ASKED_A_FOLD]
        scores = scores_of(gallery.logits(views[asked], weights))
        for owner, row in zip(owners[asked], scores, strict=True):
            yield Checked(labels[owner], labels[row.argmax()], bool(row.max() >= LEAST_SCORE))


def _folds(groups: Sequence[str]) -> np.ndarray:
    """-1 for a label's only view."""
    names, numbers = np.unique(groups, return_inverse=True)
    numbers = numbers if len(names) > 1 else np.arange(len(groups))
    return numbers % FOLDS if len(groups) > 1 else np.array([-1])


def look_alikes(checked: Sequence[Checked]) -> list[tuple[tuple[str, ...], int]]:
    """Pairs of labels, with how many views of one passed for the other. The worst come first."""
    pairs = (sorted([c.truth, c.best]) for c in checked if c.is_ok and c.best != c.truth)
    return Counter(map(tuple, pairs)).most_common()
