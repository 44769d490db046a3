"""The report's pictures, as data URIs."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from triathlon_ros.benchmark.results import Result
from triathlon_ros.methods import method_names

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
