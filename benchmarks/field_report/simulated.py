"""`tabletop` on simulated scenes, whose true masks, sizes and visible shares are known."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from simulation.sensor import sense_depth
from triathlon_ros import Answer, Box, Frame, Intrinsics, Toolbox, TriathlonError
from triathlon_ros.evaluation.matching import MIN_IOU
from triathlon_ros.frames.files import read_color

from .sets import MIN_VISIBLE
from .trials import MASK_IOU, whole_mask

# Extents are judged on things that are in full view, and level with their support.
WHOLE, LEVEL = 0.95, 0.98
# Each column is the mean of what it collects, in percent, or else the median in millimetres.
SHARES = ('Recall', 'Precision', 'Masks', '`visible` off by', 'Full and empty OK', 'Empty and OK')
LENGTHS = ('Side off by (mm)', 'Worst side (mm)')


def table(folder: Path, task: str, device: str) -> str:
    toolbox, files = Toolbox([task], device), sorted(folder.glob('*.json'))
    if not files:
        raise TriathlonError(f'{folder} has no scenes; `python -m simulation` makes them')
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, file in enumerate(files):
        facts, stem = json.loads(file.read_text()), file.with_suffix('')
        depth, ids = (np.asarray(Image.open(f'{stem}_{name}.png')) for name in ('depth', 'ids'))
        color, intrinsics = (
            read_color(file.with_suffix('.jpg')),
            Intrinsics.from_matrix(facts['cam_K']),
        )
        metres, rng = depth * np.float32(facts['depth_scale'] / 1000), np.random.default_rng(number)
        frame = Frame(
            color, sense_depth(metres, intrinsics.fx, rng, ids=ids, color=color), intrinsics
        )
        answer = toolbox.detect_objects(frame, next(iter(toolbox.tasks)), masks=True)
        for column, value in _verdicts(answer, facts, ids):
            for row in ('all', facts['scene']):
                rows[row][column].append(value)
    lines = [['Scenes', 'Things', *SHARES, *LENGTHS], ['---'] * (2 + len(SHARES) + len(LENGTHS))]
    for name, row in sorted(rows.items()):
        shares = (f'{np.mean(row[each]):.0%}' if row[each] else '' for each in SHARES)
        lengths = (f'{1000 * np.median(row[each]):.0f}' if row[each] else '' for each in LENGTHS)
        lines.append([name, str(len(row['Recall'])), *shares, *lengths])
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines)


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
