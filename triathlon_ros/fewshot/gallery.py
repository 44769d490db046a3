"""Compare queries with each label's examples, and weigh the comparisons into logits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from triathlon_ros.tasks.examples import COLOR_BINS, LOOKS, MAX_VIEWS_A_LABEL, PARTS, SIZES, Weights
from triathlon_ros.tasks.heads import softmax

Cues = dict[str, np.ndarray | float]  # by name: queries x labels, or what broadcasts to it
# Caps on the log ratio of two sizes. Beyond the first, an object may just be half hidden.
NEAR_SIZE, FAR_SIZE = 0.4, 1.0
RIDGE = 1.0
# Two views whose features' cosine is this near to 1 hardly count as two.
SAME_VIEW = 0.1
# For each hue: 0 for grey, which shadows and glints give anything, up to 1 for a clear colour.
_FROM_GREY = np.meshgrid(*(np.arange(bins) - bins // 2 for bins in COLOR_BINS[:2]), indexing='ij')
VIVIDNESS = (np.hypot(*_FROM_GREY).ravel() / 2).clip(max=1).astype(np.float32)


class Gallery:
    """`stacks` has each label's examples. Task files hold weights by the cues' names."""

    def __init__(self, stacks: Sequence[np.ndarray]) -> None:
        views = np.concatenate(stacks, dtype=np.float32)
        self._views, counts = views, np.array([len(stack) for stack in stacks])
        self._starts = np.cumsum(counts) - counts
        by_label = np.split(views, self._starts[1:])
        means = np.stack([each.mean(axis=0) for each in by_label])
        lengths = {name: np.linalg.norm(means[:, part], axis=1) for name, part in PARTS.items()}
        self._means = {
            name: means[:, part] / lengths[name][:, None].clip(min=1e-6)
            for name, part in PARTS.items()
        }
        spread = {f'spread_{name}': (1 - each**2).clip(min=0) for name, each in lengths.items()}
        # Any query comes nearer to a label with many views, so few views count in its favour.
        scarcity = np.array([_effective_count(each) for each in by_label]) ** -0.5
        self._fixed: Cues = {**spread, 'scarcity': scarcity, 'labels': math.log(len(stacks))}
        self._classifier = _ridge(views[:, LOOKS], means[:, LOOKS], counts)
        hues = _hues(views)
        self._hues = [extreme.reduceat(hues, self._starts) for extreme in (np.minimum, np.maximum)]
        self._sizes = {name: _Sizes(views[:, at], self._starts) for name, at in SIZES.items()}

    def cues(self, queries: np.ndarray) -> Cues:
        """Of each row of `queries`, for each label."""
        cues: Cues = {'bias': 1, **self._fixed}
        for name, part in PARTS.items():
            cosines = _products(queries[:, part], self._views[:, part])
            cues[f'nearest_{name}'] = np.maximum.reduceat(cosines, self._starts, axis=1)
            cues[f'mean_{name}'] = _products(queries[:, part], self._means[name])
        votes = _products(queries[:, LOOKS], self._classifier)
        cues['behind'] = votes.max(axis=1, keepdims=True) - votes
        # A blue cap in place of a red one is few pixels, but no view of the label explains it.
        hues, (always, ever) = _hues(queries)[:, None], self._hues
        for name, excess in {'new_hue': hues - ever, 'lost_hue': always - hues}.items():
            cues[name] = np.sqrt(np.einsum('qlh,h->ql', excess.clip(min=0) ** 2, VIVIDNESS))
        for name, sizes in self._sizes.items():
            for cue, values in sizes.cues(queries[:, SIZES[name]]).items():
                cues[f'{cue}_{name}'] = np.fmax(values, 0)
        return cues

    def logits(self, queries: np.ndarray, weights: Weights) -> np.ndarray:
        """Of each label against "none of them": the log-sum-exp of several linear models."""
        cues, zeros = self.cues(queries), np.zeros((len(queries), len(self._starts)))
        by_model = [
            sum((cues[name] * each[name] for name in each), zeros) for each in weights.values()
        ]
        return np.logaddexp.reduce(np.array(by_model))


class _Sizes:
    """One measure of each view, in metres or 0. `starts` are the labels' first views."""

    def __init__(self, metres: np.ndarray, starts: np.ndarray) -> None:
        self._logs, self._starts = _logs(metres), starts
        self._counts = np.add.reduceat(metres > 0, starts, dtype=np.float32).clip(min=1)
        self._least, self._greatest = (
            extreme.reduceat(self._logs, starts) for extreme in (np.fmin, np.fmax)
        )

    def cues(self, metres: np.ndarray) -> dict[str, np.ndarray]:
        """They are NaN or 0 where the query or the label lacks this measure."""
        size = _logs(metres)[:, None]
        gaps = np.abs(size - self._logs).clip(max=NEAR_SIZE)
        nearest = np.fmin.reduceat(gaps, self._starts, axis=1)
        return {
            'has': np.isfinite(nearest).astype(np.float32),
            'other': nearest,
            'unusual': np.add.reduceat(np.fmax(gaps, 0), self._starts, axis=1) / self._counts,
            'over': (size - self._greatest).clip(max=FAR_SIZE),
            'under': (self._least - size).clip(max=FAR_SIZE),
        }


def scores_of(logits: np.ndarray) -> np.ndarray:
    """For each row of logits. "None of them" takes its share, so they sum to less than 1."""
    return softmax(np.pad(logits, ((0, 0), (0, 1))))[:, :-1]


def _ridge(views: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Ridge regression, which learns what tells these labels apart. Each label has equal weight."""
    shares = np.repeat(np.sqrt(counts.mean() / counts), counts).astype(np.float32)
    weighted = views * shares[:, None]
    scatter = weighted.T @ weighted + RIDGE * np.eye(views.shape[1], dtype=np.float32)
    return np.ascontiguousarray(np.linalg.solve(scatter, means.T * float(counts.mean())).T)


def _effective_count(views: np.ndarray) -> float:
    """The effective number of views: ten pictures of one pose count as one."""
    features = views[:, : PARTS['kind'].stop]
    count = 0.0
    for start in range(0, len(views), MAX_VIEWS_A_LABEL):  # A joined label can have thousands.
        cosines = features @ features[start : start + MAX_VIEWS_A_LABEL].T / 2
        sameness = np.exp(-(((cosines.diagonal(-start) - cosines) / SAME_VIEW) ** 2))
        count += float((1 / sameness.sum(axis=0)).sum())
    return count


def _hues(examples: np.ndarray) -> np.ndarray:
    """Their colours, whatever the lightness."""
    colors = examples[:, PARTS['color']] ** 2
    return np.sqrt(sum(colors[:, level :: COLOR_BINS[2]] for level in range(COLOR_BINS[2])))


def _logs(metres: np.ndarray) -> np.ndarray:
    return np.log(np.where(metres > 0, metres, np.nan))


def _products(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    # Not a matrix product: that would wake BLAS threads, which spin beside the engine's.
    return np.einsum('qf,vf->qv', rows, others)
