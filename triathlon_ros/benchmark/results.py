"""Finished runs, pooled over seeds and trials, and written as CSV."""

from __future__ import annotations

import csv
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from triathlon_ros.atomic import replacing
from triathlon_ros.benchmark.accuracies import COLUMNS, Accuracy
from triathlon_ros.benchmark.run_folder import RunConfig, RunMetrics
from triathlon_ros.benchmark.scores import CEILING, FLOOR, Scores, score_table
from triathlon_ros.evaluation.metrics import interval
from triathlon_ros.tasks.task import MODALITIES

UNEVEN = 'not comparable: a baseline has other trials'


@dataclass(frozen=True, eq=False)
class Result:
    method: str
    setting: str
    task: str
    runs: list[RunMetrics]
    trials: list[int]

    @property
    def accuracy(self) -> Accuracy:
        value = round(mean(run.summary['accuracy'] for run in self.runs), 2)
        return Accuracy(
            self.method, self.setting, self.task, value, round(self.runs[0].overhead, 4)
        )

    @property
    def confusion(self) -> np.ndarray:
        return np.sum([r.confusion for r in self.runs if r.labels == self.runs[0].labels], axis=0)

    @property
    def noise(self) -> float:
        """Half of a 95% interval, from the test samples and from the runs' spread."""
        row = self.row()
        # Student's t: a few seeds say little about their own spread.
        standard_errors = stdtrit(max(row['runs'] - 1, 1), 0.975)
        of_runs = standard_errors * (row['deviation'] or 0) / math.sqrt(row['runs'])
        return math.hypot((row['high'] - row['low']) / 2, of_runs)

    def row(self) -> dict[str, Any]:
        # Seeds share their test samples, so more of them don't narrow the interval.
        samples = round(mean(run.summary['samples'] for run in self.runs))
        low, high = interval(self.accuracy.accuracy / 100, samples)
        values = [run.summary['accuracy'] for run in self.runs]
        return {name: getattr(self.accuracy, name) for name in COLUMNS} | {
            'low': low,
            'high': high,
            'samples': samples,
            'runs': len(values),
            'trials': ' '.join(map(str, self.trials)),
            'deviation': round(stdev(values), 2) if len(values) > 1 else None,
            'bytes': self.runs[0].bytes,
        }


def pool(runs: Sequence[tuple[RunConfig, RunMetrics]]) -> list[Result]:
    groups: dict[tuple[str, str, str], list[tuple[RunConfig, RunMetrics]]] = {}
    for config, metrics in runs:
        groups.setdefault((config.method, config.setting, config.task), []).append(
            (config, metrics)
        )
    results = [
        Result(*key, [metrics for _, metrics in group], sorted({c.trial for c, _ in group}))
        for key, group in groups.items()
    ]
    return sorted(results, key=lambda r: (list(MODALITIES).index(r.setting), r.method, r.task))


def scores_of(results: Sequence[Result]) -> list[Scores]:
    """The scores, with a note wherever a method has other trials than its baselines."""
    trials = {(r.method, r.setting, r.task): r.trials for r in results}
    uneven = {
        (r.method, r.setting)
        for r in results
        for baseline in (CEILING, FLOOR)
        if trials.get((baseline, r.setting, r.task), r.trials) != r.trials
    }
    return [
        replace(row, note='; '.join(filter(None, [row.note, UNEVEN])))
        if (row.method, row.setting) in uneven
        else row
        for row in score_table([replace(r.accuracy, noise=r.noise) for r in results])
    ]


def score_rows(scores: Sequence[Scores]) -> list[dict[str, Any]]:
    return [
        {name: round(x, 2) if isinstance(x, float) else x for name, x in asdict(row).items()}
        for row in scores
    ]


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Its text cells are the names of modules and settings, so none can be taken for a formula."""
    with replacing(path) as temporary, temporary.open('w', newline='', encoding='utf-8') as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator='\n')
        writer.writeheader()
        writer.writerows(rows)
