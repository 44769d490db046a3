"""Write accuracies.csv, scores.csv and report.html from the runs in a folder."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from triathlon_ros.benchmark.runs import (
    Result,
    finished_runs,
    pool,
    score_rows,
    scores_of,
    write_csv,
)
from triathlon_ros.benchmark.scores import THESIS, read_accuracies
from triathlon_ros.errors import BadData
from triathlon_ros.files import replacing
from triathlon_ros.methods import method_names

TEMPLATE = Path(__file__).parent / 'report.html.jinja'


def write_report(out: Path) -> Path:
    runs = finished_runs(out)
    if not runs:
        raise BadData(f'{out} holds no finished run; name data with --object, --pose or --scene')
    results = pool(runs)
    rows = [result.row() for result in results]
    scores = score_rows(scores_of(results))
    write_csv(out / 'accuracies.csv', rows)
    write_csv(out / 'scores.csv', scores)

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
        sizes=[accuracy_against_size(each) for each in by_task.values()],
        curves=pose_curves(with_curves) if with_curves else None,
        confusions={task: list(map(confusion_matrix, by_task[task])) for task in tasks},
    )
    with replacing(out / 'report.html') as temporary:
        temporary.write_text(page, 'utf-8')
    return out / 'report.html'


# The report's pictures, as data URIs.

MARKERS = {'rgb': 'o', 'depth': 's', 'rgbd': '^'}
LINES = {'rgb': '-', 'depth': ':', 'rgbd': '--'}


def accuracy_against_size(results: Sequence[Result]) -> str:
    figure = Figure((6.4, 3.8), layout='constrained')
    axes = figure.subplots(subplot_kw={'xscale': 'log', 'title': results[0].task})
    for result in results:
        accuracy, noise = result.accuracy.accuracy, result.noise
        bar = [[min(noise, accuracy)], [min(noise, 100 - accuracy)]]
        style: dict[str, Any] = {
            'marker': MARKERS[result.setting],
            'color': _color(result),
            'alpha': 0.8,
        }
        axes.errorbar(result.runs[0].bytes / 1e6, accuracy, bar, label=_name(result), **style)
    sizes = [result.runs[0].bytes / 1e6 for result in results]
    axes.set(xlim=(min(sizes) / 4, max(sizes) * 4), xlabel='task file (MB)', ylabel='accuracy (%)')
    axes.grid(alpha=0.3)
    figure.legend(loc='outside right', fontsize=7, frameon=False, ncols=1 + len(results) // 15)
    return _uri(figure)


def pose_curves(results: Sequence[Result]) -> str:
    figure = Figure((6.4, 3.8), layout='constrained')
    axes = figure.subplots()
    for result in results:
        curve = np.mean([run.pose_curve for run in result.runs], axis=0)
        axes.plot(curve, LINES[result.setting], color=_color(result), label=_name(result))
    axes.set(xlabel='rotation error (degrees)', ylabel='right class and within it (%)')
    axes.grid(alpha=0.3)
    figure.legend(loc='outside right', fontsize=7, frameon=False)
    return _uri(figure)


def confusion_matrix(result: Result) -> str:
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
    return _uri(figure)


def _name(result: Result) -> str:
    return f'{result.method}, {result.setting}'


def _color(result: Result) -> str:
    return f'C{sorted({*method_names(), result.method}).index(result.method)}'


def _uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format='png', dpi=100)
    return f'data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}'
