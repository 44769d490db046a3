"""Pool the finished runs in a folder, and write accuracies.csv, scores.csv and report.html."""

from __future__ import annotations

import base64
import csv
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from scipy.special import stdtrit

from triathlon_ros.benchmark.runs import RunConfig, RunMetrics, finished_runs
from triathlon_ros.benchmark.scores import (
    CEILING,
    COLUMNS,
    FLOOR,
    THESIS,
    Accuracy,
    Scores,
    read_accuracies,
    score_rows,
    score_table,
)
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation.scores import interval
from triathlon_ros.files import replacing
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.task import MODALITIES

TEMPLATE = Path(__file__).parent / 'report.html.jinja'
UNEVEN = 'not comparable: a baseline has other trials'
MARKERS = {'rgb': 'o', 'depth': 's', 'rgbd': '^'}
LINES = {'rgb': '-', 'depth': ':', 'rgbd': '--'}


def write_report(out: Path) -> Path:
    runs = finished_runs(out)
    if not runs:
        raise BadData(f'{out} holds no finished run; name data with --object, --pose or --scene')
    results = _pooled(runs)
    rows = [result.row() for result in results]
    scores = score_rows(_scores(results))
    _write_csv(out / 'accuracies.csv', rows)
    _write_csv(out / 'scores.csv', scores)

    tasks = sorted({result.task for result in results})
    by_task = {task: [result for result in results if result.task == task] for task in tasks}
    with_curves = [result for result in results if result.runs[0].pose_curve]
    page = jinja2.Template(TEMPLATE.read_text('utf-8'), autoescape=True).render(
        recipe=runs[0][0].recipe,
        data={config.task: config.training['data'] for config, _ in runs},
        runs=len(runs),
        splits={config.task: config.split for config, _ in runs if config.split != 'official'},
        validates=any(c.training['recipe']['validation_share'] for c, _ in runs),
        tasks=tasks,
        rows=rows,
        thesis={(a.method, a.setting, a.task): a.accuracy for a in read_accuracies(THESIS)},
        scores=scores,
        sizes=[_accuracy_against_size(each) for each in by_task.values()],
        curves=_pose_curves(with_curves) if with_curves else None,
        confusions={task: list(map(_confusion_matrix, by_task[task])) for task in tasks},
    )
    with replacing(out / 'report.html') as temporary:
        temporary.write_text(page, 'utf-8')
    return out / 'report.html'


@dataclass(frozen=True, eq=False)
class PooledRuns:
    """One method, setting and task, over its seeds and trials."""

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


def _pooled(runs: Sequence[tuple[RunConfig, RunMetrics]]) -> list[PooledRuns]:
    groups: dict[tuple[str, str, str], list[tuple[RunConfig, RunMetrics]]] = defaultdict(list)
    for config, metrics in runs:
        groups[config.method, config.setting, config.task].append((config, metrics))
    results = [
        PooledRuns(*key, [metrics for _, metrics in group], sorted({c.trial for c, _ in group}))
        for key, group in groups.items()
    ]
    return sorted(results, key=lambda r: (list(MODALITIES).index(r.setting), r.method, r.task))


def _scores(results: Sequence[PooledRuns]) -> list[Scores]:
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


def _write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Its text cells are the names of modules and settings, so none can be taken for a formula."""
    with replacing(path) as temporary, temporary.open('w', newline='', encoding='utf-8') as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator='\n')
        writer.writeheader()
        writer.writerows(rows)


def _accuracy_against_size(results: Sequence[PooledRuns]) -> str:
    figure = Figure((6.4, 3.8), layout='constrained')
    axes = figure.subplots(subplot_kw={'xscale': 'log', 'title': results[0].task})
    sizes = [result.runs[0].bytes / 1e6 for result in results]
    for result, size in zip(results, sizes, strict=True):
        accuracy, noise = result.accuracy.accuracy, result.noise
        bar = [[min(noise, accuracy)], [min(noise, 100 - accuracy)]]
        marker = MARKERS[result.setting]
        axes.errorbar(size, accuracy, bar, marker=marker, alpha=0.8, **_line_style(result))
    axes.set(xlim=(min(sizes) / 4, max(sizes) * 4), xlabel='task file (MB)', ylabel='accuracy (%)')
    axes.grid(alpha=0.3)
    figure.legend(loc='outside right', fontsize=7, frameon=False, ncols=1 + len(results) // 15)
    return _data_uri(figure)


def _pose_curves(results: Sequence[PooledRuns]) -> str:
    figure = Figure((6.4, 3.8), layout='constrained')
    axes = figure.subplots()
    for result in results:
        curve = np.mean([run.pose_curve for run in result.runs], axis=0)
        axes.plot(curve, LINES[result.setting], **_line_style(result))
    axes.set(xlabel='rotation error (degrees)', ylabel='right class and within it (%)')
    axes.grid(alpha=0.3)
    figure.legend(loc='outside right', fontsize=7, frameon=False)
    return _data_uri(figure)


def _confusion_matrix(result: PooledRuns) -> str:
    labels, counts = result.runs[0].labels, result.confusion
    side = 3 + 0.09 * len(labels)
    figure = Figure((side + 0.6, side), layout='constrained')
    axes = figure.subplots()
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure.colorbar(axes.imshow(shares, 'Blues', vmin=0, vmax=100), shrink=0.7, label='% of row')
    text: dict[str, Any] = {'fontsize': 7, 'parse_math': False}
    axes.set_xticks(range(len(labels)), labels, rotation=90, **text)
    axes.set_yticks(range(len(labels)), labels, **text)
    axes.set(xlabel='answer', ylabel='truth', title=_name(result))
    return _data_uri(figure)


def _name(result: PooledRuns) -> str:
    return f'{result.method}, {result.setting}'


def _line_style(result: PooledRuns) -> dict[str, Any]:
    color = sorted({*method_names(), result.method}).index(result.method)
    return {'color': f'C{color}', 'label': _name(result)}


def _data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format='png', dpi=100)
    return f'data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}'
