"""Finished runs: the folder of each, and their results pooled over seeds and trials."""

from __future__ import annotations

import csv
import fcntl
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from triathlon_ros.benchmark.scores import CEILING, COLUMNS, FLOOR, Accuracy, Scores, score_table
from triathlon_ros.datasets.folders import read_json
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation.scores import interval
from triathlon_ros.files import replacing
from triathlon_ros.tasks.task import MODALITIES

FORMAT_VERSION = 1


class RunConfig(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    recipe: str
    method: str
    setting: str
    task: str
    seed: int
    trial: int
    data_sha256: str
    backbone_sha256: str
    training: dict[str, Any]
    versions: dict[str, str]
    split: str = 'official'


class RunMetrics(Struct, frozen=True, kw_only=True):
    summary: dict[str, Any]  # what `triathlon eval` prints
    overhead: float
    bytes: int
    labels: list[str]
    confusion: list[list[int]]  # a row for each true label
    pose_curve: list[float]  # percent right within 0, 1, 2, ... degrees


class _Versioned(Struct):
    format_version: int


T = TypeVar('T')


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def task_file(self) -> Path:
        return self.path / 'task.safetensors'

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Wait for any other process in this folder: a repeated command may meet running jobs."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / '.lock').open('w') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for left_by_a_kill in self.path.glob('.*.partial'):
                left_by_a_kill.unlink()
            yield

    def config(self) -> RunConfig | None:
        versioned = self._read('config.json', _Versioned)
        if versioned and versioned.format_version != FORMAT_VERSION:
            raise BadData(
                f'{self.path} has format version {versioned.format_version}; upgrade triathlon_ros'
            )
        return self._read('config.json', RunConfig)

    def metrics(self) -> RunMetrics | None:
        return self._read('metrics.json', RunMetrics)

    def write(self, content: RunConfig | RunMetrics) -> None:
        name = 'config.json' if isinstance(content, RunConfig) else 'metrics.json'
        with replacing(self.path / name) as temporary:
            temporary.write_bytes(msgspec.json.format(msgspec.json.encode(content)))

    def _read(self, name: str, shape: type[T]) -> T | None:
        return read_json(self.path / name, shape) if (self.path / name).exists() else None


def begun_runs(out: Path) -> dict[str, RunConfig]:
    folders = [RunFolder(file.parent) for file in sorted(out.glob('*/config.json'))]
    return {folder.path.name: config for folder in folders if (config := folder.config())}


def finished_runs(out: Path) -> list[tuple[RunConfig, RunMetrics]]:
    folders = [RunFolder(file.parent) for file in sorted(out.glob('*/metrics.json'))]
    return [(c, m) for folder in folders if (c := folder.config()) and (m := folder.metrics())]


# Finished runs, pooled over seeds and trials, and written as CSV.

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
