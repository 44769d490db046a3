"""The benchmark's six scores. docs/benchmark.md gives the formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from triathlon_ros.benchmark.accuracies import Accuracy

CEILING, FLOOR = 'finetune', 'frozen'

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
        if ceiling[task].accuracy == 100:
            decathlon.append(f'{CEILING} makes no error on {task}')
        elif 100 - ceiling[task].accuracy <= ceiling[task].noise:
            decathlon.append(f"{CEILING}'s error on {task} is within the noise")
        if task not in floor:
            linear.append(f'no {FLOOR} result for {task}')
        elif ceiling[task].accuracy <= floor[task].accuracy:
            linear.append(f'{CEILING} is no better than {FLOOR} on {task}')
        elif _is_within_noise(ceiling[task], floor[task]):
            linear.append(f"{CEILING}'s lead over {FLOOR} on {task} is within the noise")
    return decathlon, linear


def _is_within_noise(ceiling: Accuracy, floor: Accuracy) -> bool:
    return ceiling.accuracy - floor.accuracy <= math.hypot(ceiling.noise, floor.noise)
