"""`tabletop` and the search for meshes on simulated scenes, whose whole truth is known."""

from __future__ import annotations

import json
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from simulation.sensor import sense_depth
from triathlon_ros import (
    Answer,
    Box,
    Detection,
    Frame,
    Intrinsics,
    Question,
    Toolbox,
    TriathlonError,
)
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.evaluation.matching import MIN_IOU
from triathlon_ros.evaluation.pose_errors import ADD_LIMIT, Model
from triathlon_ros.frames.files import read_color
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.teach_meshes import taught_task

from .sets import MIN_VISIBLE
from .table import HEADINGS, Tally, ruled
from .trials import MASK_IOU, whole_mask

# Extents are judged on things that are in full view, and level with their support.
WHOLE, LEVEL = 0.95, 0.98
# Each column is the mean of what it collects, in percent, or else the median in millimetres.
SHARES = ('Recall', 'Precision', 'Masks', '`visible` off by', 'Full and empty OK', 'Empty and OK')
LENGTHS = ('Side off by (mm)', 'Worst side (mm)')
MESHES = 4  # that are sought in a view
SMALL, NEAR = 0.041, 0.6  # metres


def tabletop_table(folder: Path, task: str, device: str) -> str:
    toolbox = Toolbox([task], device)
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for frame, facts, ids in _views(folder):
        answer = toolbox.detect_objects(frame, next(iter(toolbox.tasks)), masks=True)
        for column, value in _verdicts(answer, facts, ids):
            for row in ('all', facts['scene']):
                rows[row][column].append(value)
    lines = [['Scenes', 'Things', *SHARES, *LENGTHS]]
    for name, row in sorted(rows.items()):
        shares = (f'{np.mean(row[each]):.0%}' if row[each] else '' for each in SHARES)
        lengths = (f'{1000 * np.median(row[each]):.0f}' if row[each] else '' for each in LENGTHS)
        lines.append([name, str(len(row['Recall'])), *shares, *lengths])
    return ruled(lines)


def search_table(folder: Path, device: str) -> str:
    """Each view is searched for some of its own shapes, as bare meshes."""
    toolbox, rows = Toolbox((), device), defaultdict[str, Tally](Tally)
    backbone = load_backbone()
    for frame, facts, _ in _views(folder):
        shapes = [*dict.fromkeys(each['shape'] for each in facts['things'])][:MESHES]
        if not shapes:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for shape in shapes:
                shutil.copy(folder / 'meshes' / f'{shape}.ply', scratch)
            task = taught_task(read_models(Path(scratch)), backbone.id)
        toolbox.load(task := replace(task, name='parts'))
        things, start = [e for e in facts['things'] if e['shape'] in shapes], time.perf_counter()
        (outcome,) = toolbox.answer(frame, [Question(task.name, kind='detect')])
        found = (outcome.detections if isinstance(outcome, Answer) else None) or ()
        seconds, row = time.perf_counter() - start, facts['scene']
        if max(max(each['extent']) for each in things) < SMALL:
            is_near = np.median([each['t'][2] for each in things]) < NEAR
            row = f'2 to 4 cm, {"within" if is_near else "beyond"} {NEAR} m'
        for tally in rows['all'], rows[row]:
            tally.seconds.append(seconds)
            _judge_poses(tally, task, found, things)
    lines = ([name, *tally.cells('search')] for name, tally in sorted(rows.items()))
    return ruled([['Scenes', *HEADINGS['search']], *lines])


def _views(folder: Path) -> Iterator[tuple[Frame, dict[str, Any], np.ndarray]]:
    """With its truth, and its instance ids."""
    if not (files := sorted(folder.glob('*.json'))):
        raise TriathlonError(f'{folder} has no scenes; `python -m simulation` makes them')
    for number, file in enumerate(files):
        facts, stem = json.loads(file.read_text()), file.with_suffix('')
        depth, ids = (np.asarray(Image.open(f'{stem}_{name}.png')) for name in ('depth', 'ids'))
        color, lens = read_color(file.with_suffix('.jpg')), Intrinsics.from_matrix(facts['cam_K'])
        metres, rng = depth * np.float32(facts['depth_scale'] / 1000), np.random.default_rng(number)
        measured = sense_depth(metres, lens.fx, rng, ids=ids, color=color)
        yield Frame(color, measured, lens), facts, ids


def _judge_poses(
    tally: Tally, task: Task, found: Sequence[Detection], things: list[dict[str, Any]]
) -> None:
    """By ADD, or by ADD-S for a shape in which teaching has found a symmetry."""
    unmatched = list(things)
    for each in found:
        pose = each.follow_up.pose if isinstance(each.follow_up, Answer) else None
        assert pose and pose.origin
        symmetry = task.info.symmetries.get(each.label, Symmetry())
        model = Model(task.surfaces[each.label].points[:1000].astype(float), symmetry)
        error = model.add_s if symmetry.turns or symmetry.axes else model.add
        given = RigidTransform.of(pose.orientation, pose.origin)
        own = [thing for thing in unmatched if thing['shape'] == each.label]
        thing = min(own, key=lambda other: error(given, _pose(other)), default=None)
        if not thing or error(given, true := _pose(thing)) >= ADD_LIMIT * model.diameter:
            tally.counts['wrong'] += 1
            continue
        unmatched.remove(thing)
        if thing['visible'] >= MIN_VISIBLE:
            shift, turn = (
                model.origin_error(given, true),
                symmetry.error(given.rotation, true.rotation),
            )
            tally.counts['right'] += 1
            tally.counts['hold'] += shift <= pose.position_error and turn <= pose.orientation_error
            tally.error_ratios.append(pose.position_error / shift)
    tally.counts['missed'] += sum(thing['visible'] >= MIN_VISIBLE for thing in unmatched)


def _pose(thing: dict[str, Any]) -> RigidTransform:
    return RigidTransform(np.reshape(thing['R'], (3, 3)), np.array(thing['t']))


def _verdicts(
    answer: Answer, facts: dict[str, Any], ids: np.ndarray
) -> Iterator[tuple[str, float]]:
    """By boxes, as on real frames. A mostly hidden thing is neither missed nor a mistake."""
    unmatched = list(facts['things'])
    is_full = any(each['visible'] >= MIN_VISIBLE for each in unmatched)
    if is_full or not unmatched:
        is_empty = answer.recognized and not answer.detections
        yield 'Full and empty OK' if is_full else 'Empty and OK', is_empty
    for found in answer.detections or ():
        truth = max(unmatched, key=lambda each: found.box.overlap(Box(*each['box'])), default=None)
        if truth is None or found.box.overlap(Box(*truth['box'])) < MIN_IOU:
            yield 'Precision', 0
            continue
        unmatched.remove(truth)
        if found.visible is not None:
            yield '`visible` off by', abs(found.visible - truth['visible'])
        if truth['visible'] < MIN_VISIBLE:
            continue
        mask, true = whole_mask(found, ids.shape), ids == truth['id']
        yield from [('Precision', 1), ('Recall', 1)]
        yield 'Masks', (mask & true).sum() >= MASK_IOU * (mask | true).sum()
        up = (facts['plane'] or [0, 0, 0])[:3] @ np.reshape(truth['R'], (3, 3))
        if found.extent and truth['visible'] > WHOLE and np.abs(up).max() > LEVEL:
            errors = np.abs(np.sort(found.extent.size) - np.sort(truth['extent']))
            yield from (('Side off by (mm)', error) for error in errors)
            yield 'Worst side (mm)', errors.max()
    for truth in unmatched:
        if truth['visible'] >= MIN_VISIBLE:
            yield from [('Recall', 0), ('Masks', 0)]
