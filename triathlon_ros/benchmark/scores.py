"""The benchmark's six scores, from a table of accuracies. docs/benchmark.md has the formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from triathlon_ros.errors import BadData
from triathlon_ros.files import Row, read_table
from triathlon_ros.names import keyword

COLUMNS = ('method', 'setting', 'task', 'accuracy', 'overhead')
THESIS = Path(__file__).parent / 'thesis_accuracies.csv'  # its Table 5.1
CEILING, FLOOR = 'finetune', 'frozen'  # the baselines


@dataclass(frozen=True)
class Accuracy:
    method: str
    setting: str
    task: str
    accuracy: float  # percent
    overhead: float  # what the task adds, in backbones
    noise: float = 0.0  # half of the accuracy's 95% interval, where it is known


Baseline = dict[str, Accuracy]  # by task


@dataclass(frozen=True)
class Scores:
    """None where a score is undefined; `note` then says why."""

    method: str
    setting: str
    parameters: float
    average_accuracy: float
    accuracy_per_parameters: float
    decathlon: float | None
    revised_decathlon: float | None
    linear_without_parameters: float | None
    linear: float | None
    tasks: int
    note: str


def score_table(accuracies: Sequence[Accuracy]) -> list[Scores]:
    """One row for each method and setting, over the tasks that it has."""
    entries: dict[tuple[str, str], list[Accuracy]] = {}
    for row in accuracies:
        entries.setdefault((row.method, row.setting), []).append(row)

    def baseline(method: str, setting: str) -> Baseline:
        return {row.task: row for row in entries.get((method, setting), [])}

    return [
        _scores(rows, baseline(CEILING, setting), baseline(FLOOR, setting))
        for (_, setting), rows in entries.items()
    ]


def score_rows(scores: Sequence[Scores]) -> list[dict[str, Any]]:
    return [
        {name: round(x, 2) if isinstance(x, float) else x for name, x in asdict(row).items()}
        for row in scores
    ]


def _scores(rows: list[Accuracy], ceiling: Baseline, floor: Baseline) -> Scores:
    method, average = rows[0].method, mean(row.accuracy for row in rows)
    # Fine-tuned copies replace the backbone; every other method keeps it.
    size = sum(row.overhead for row in rows) + (method != CEILING)
    no_decathlon, no_linear = _obstacles([row.task for row in rows], ceiling, floor)

    decathlon = revised = linear = plain_linear = None
    if not no_decathlon:
        errors = [(100 - row.accuracy) / (2 * (100 - ceiling[row.task].accuracy)) for row in rows]
        decathlon = sum(1000 * max(0, 1 - error) ** 2 for error in errors)
        revised = decathlon * 10 ** (1 / max(size, 1) - 1)
    if not no_linear:
        gains = [
            max(0, r.accuracy - floor[r.task].accuracy)
            / (ceiling[r.task].accuracy - floor[r.task].accuracy)
            for r in rows
        ]
        discounts = [(1 - row.overhead) / (1 + row.overhead) for row in rows]
        plain_linear = 1000 * mean(gains)
        linear = 1000 * mean(d * gain for d, gain in zip(discounts, gains, strict=True))

    notes = [] if len(rows) == 3 else [f'over {len(rows)} task{"s" * (len(rows) > 1)}, not 3']
    notes += [f'undefined: {why}' for why in dict.fromkeys(no_decathlon + no_linear)]
    return Scores(
        method=method,
        setting=rows[0].setting,
        parameters=size,
        average_accuracy=average,
        accuracy_per_parameters=average / max(size, 1),
        decathlon=decathlon,
        revised_decathlon=revised,
        linear_without_parameters=plain_linear,
        linear=linear,
        tasks=len(rows),
        note='; '.join(notes),
    )


def _obstacles(tasks: list[str], ceiling: Baseline, floor: Baseline) -> tuple[list[str], list[str]]:
    """Why the decathlon scores, and why the linear ones, can't be computed."""
    decathlon, linear = [], []
    for task in tasks:
        if task not in ceiling:
            decathlon.append(f'no {CEILING} result for {task}')
            linear.append(decathlon[-1])
            continue
        top, bottom = ceiling[task], floor.get(task)
        if top.accuracy == 100:
            decathlon.append(f'{CEILING} makes no error on {task}')
        elif 100 - top.accuracy <= top.noise:
            decathlon.append(f"{CEILING}'s error on {task} is within the noise")
        if bottom is None:
            linear.append(f'no {FLOOR} result for {task}')
        elif top.accuracy <= bottom.accuracy:
            linear.append(f'{CEILING} is no better than {FLOOR} on {task}')
        elif top.accuracy - bottom.accuracy <= math.hypot(top.noise, bottom.noise):
            linear.append(f"{CEILING}'s lead over {FLOOR} on {task} is within the noise")
    return decathlon, linear


def read_accuracies(path: Path) -> list[Accuracy]:
    found: dict[tuple[str, ...], Accuracy] = {}
    for row in read_table(path, COLUMNS):
        # 'RGB-D' is rgbd, and 'Fine-tune' is finetune.
        method, setting, task = key = tuple(_name(row[column]) for column in COLUMNS[:3])
        if key in found:
            raise BadData(f'{row.place} repeats {", ".join(key)}; give one mean over the seeds')
        overhead = _number(row, 'overhead') / (100 if row['overhead'].endswith('%') else 1)
        if overhead > 1:
            raise BadData(f'{row.place}: overhead is a share of the backbone, 0 to 1, or has a %')
        found[key] = Accuracy(method, setting, task, _number(row, 'accuracy'), overhead)
    if not found:
        raise BadData(f'{path} has no rows')
    if all(row.accuracy <= 1 for row in found.values()):
        raise BadData(f'{path}: every accuracy is at most 1; give them in percent')
    return list(found.values())


def _name(text: str) -> str:
    name = keyword(text)
    joined = name.replace('_', '')
    return joined if joined in ('rgbd', 'finetune') else name


def _number(row: Row, column: str) -> float:
    """No value reaches a thousand, so a comma can only be a decimal one."""
    try:
        value = float(row[column].removesuffix('%').replace(',', '.'))
        if 0 <= value <= 100:
            return value
    except ValueError:
        pass
    raise BadData(f"{row.place}: {column} is '{row[column]}', not a number from 0 to 100")
