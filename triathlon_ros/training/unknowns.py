"""Teach a task to refuse what it does not know.

Features far from every label's cluster are refused as unfamiliar. And the logit of "none" learns
what the rest of the world looks like, with no picture of it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.tasks.backbone import SHA256, Backbone
from triathlon_ros.tasks.task import Clusters, nearest_distance
from triathlon_ros.training.examples import ExampleSet, batches, concatenated, in_batches
from triathlon_ros.training.network import FinishedStream, mixed_precision
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.trainer import Predictions, Trainer, minimized

CLUSTER_VIEWS = 1500
MIN_SAMPLES_A_LABEL = 20
MAX_VIEWS_A_SAMPLE = 4
# Of the median distance. Views of a few samples can lie closer together than new pictures will.
MIN_LIMIT_RATIO = 1.3

# From recipes/world.py: how the plain backbone sees many kinds of things and places. Each kind is a
# Gaussian of the features' square roots, with a row of `centers`. All share the principal `axes`,
# scaled by their deviations, and each feature's deviation that those leave, the `rest`.
WORLD = Path(__file__).with_name('world.safetensors')
VIEWS, VIEWS_A_LABEL, VALIDATION_VIEWS = 400, 30, 100
DRAWN_A_KIND = 12
# A kind that is the nearest to this share of a label's views may well be that label.
ALIKE_SHARE = 0.08
MAP_PENALTY, HEAD_PENALTY = 1.0, 0.1
# Of the augmented validation views that had beaten "none" before.
MAX_LOST = 0.1


def predict_views(trainer: Trainer, examples: ExampleSet, wanted: int) -> Predictions:
    """For each sample, and for several views of each where there are fewer than `wanted`."""
    return trainer.predict(examples, min(math.ceil(wanted / len(examples)), MAX_VIEWS_A_SAMPLE))


def fit_clusters(trainer: Trainer, examples: ExampleSet) -> dict[str, Clusters]:
    """On augmented views, so that a blur or a poor box is not refused as unfamiliar."""
    by_label: dict[str, list[Sample]] = {label: [] for label in examples.labels}
    for index in np.random.default_rng(examples.seed).permutation(len(examples.samples)):
        if (sample := examples.samples[index]).label:
            by_label[sample.label].append(sample)
    each = max(math.ceil(CLUSTER_VIEWS / len(by_label)), MIN_SAMPLES_A_LABEL)
    chosen = [sample for samples in by_label.values() for sample in samples[:each]]
    seen = predict_views(trainer, examples.of(chosen), CLUSTER_VIEWS)
    labels = seen.truth['label'].cpu().numpy()
    return {
        stream: Clusters.fit(features.cpu().numpy(), labels, len(by_label))
        for stream, features in seen.features.items()
    }


def distance_limit(
    clusters: Mapping[str, Clusters], features: Mapping[str, np.ndarray], share: float
) -> float:
    """The distance that only `share` of these views exceed. Each stream has a row a view."""
    distances = [
        nearest_distance(clusters, dict(zip(features, view, strict=True)))
        for view in zip(*features.values(), strict=True)
    ]
    # 1 is an average training picture's; identical pictures would give a limit of nothing.
    least = max(MIN_LIMIT_RATIO * float(np.median(distances)), 1.0)
    return max(float(np.quantile(distances, 1 - share, method='higher')), least)


def learn_unknowns(trainer: Trainer, backbone: Backbone, split: Split) -> None:
    """Refit the colour head's logit of "none" against features that are sampled from `WORLD`.

    Only that logit changes, so the labels keep their order, and an answer takes no longer.
    Data that has real unknowns needs none of this, and `WORLD` fits only the usual backbone.
    """
    weight, heads, examples = trainer.recipe.imagined, trainer.network.heads, split.training
    is_possible = (
        'rgb' in heads and trainer.recipe.fusion == 'late' and backbone.id.sha256 == SHA256
    )
    if not (weight and is_possible and all(sample.label for sample in examples.samples)):
        return
    seen, none = _both_features(trainer, backbone, examples), len(examples.labels)
    features = torch.cat([seen['own'], _imagined(seen, none)])
    is_unknown = functional.pad(
        seen['label'] == none, (0, len(features) - len(seen['own'])), value=True
    )
    shares = torch.where(is_unknown, weight / is_unknown.sum(), (1 - weight) / (~is_unknown).sum())

    rows, biases = (heads['rgb'].get_parameter(part).data for part in ('weight', 'bias'))

    def logit_of_none(features: Tensor) -> Tensor:
        logits = features @ rows.cpu().T + biases.cpu()
        return logits[:, none] - logits[:, :none].logsumexp(dim=1)

    before, middle = logit_of_none(features), features.mean(dim=0)

    def shift(features: Tensor, change: Tensor) -> Tensor:
        return (features - middle) @ change[:-1] + change[-1]

    def cost(change: Tensor) -> Tensor:
        misfit = functional.binary_cross_entropy_with_logits(
            before + shift(features, change), is_unknown.float(), shares, reduction='sum'
        )
        return misfit + HEAD_PENALTY * change[:-1].square().sum()

    change = minimized(cost, torch.zeros(len(middle) + 1))
    held_out = (
        predict_views(trainer, split.augmented_validation, VALIDATION_VIEWS).features['rgb'].cpu()
    )
    held_out = held_out[logit_of_none(held_out) < 0]
    if len(held_out):
        after = logit_of_none(held_out) + shift(held_out, change)
        change[-1] -= after.quantile(1 - MAX_LOST).clamp(min=0)
    rows[none] += change[:-1].to(rows.device)
    biases[none] += float(change[-1] - middle @ change[:-1])


@torch.no_grad()
def _both_features(trainer: Trainer, backbone: Backbone, examples: ExampleSet) -> dict[str, Tensor]:
    """Of augmented views and negatives: the colour stream's, and the plain backbone's."""
    colors = replace(
        examples, inputs={'rgb': examples.inputs['rgb']}, views=None, with_places=False
    )
    wanted = max(VIEWS, VIEWS_A_LABEL * len(examples.labels))
    order = np.random.default_rng(examples.seed).permutation(len(colors))[:wanted].tolist()
    views = min(math.ceil(wanted / len(order)), 3 * MAX_VIEWS_A_SAMPLE)
    keys = in_batches([*product(range(views), order)], trainer.recipe.batch_size)
    stream = trainer.network.streams['rgb'].eval()
    plain = FinishedStream({}, backbone).to(trainer.device)
    parts = []
    for batch in batches(colors, keys, trainer.device):
        with mixed_precision(trainer.device):
            images = batch['rgb']
            parts.append({'own': stream(images), 'plain': plain(images), 'label': batch['label']})
    return {name: values.cpu() for name, values in concatenated(parts).items()}


def _imagined(seen: dict[str, Tensor], labels: int) -> Tensor:
    """The colour stream's features of every kind of thing that is unlike the labels.

    They are sampled as the plain backbone's, and carried over by a linear map that is fitted on
    the task's own pictures.
    """
    drawn = _world_features(seen['plain'].numpy(), seen['label'].numpy(), labels).sqrt()
    # Where the task's pictures tell nothing, the map only scales: a stream stays like its backbone.
    plain, own = seen['plain'].sqrt(), seen['own'].sqrt()
    source, target, eye = plain - plain.mean(dim=0), own - own.mean(dim=0), torch.eye(own.shape[1])
    scale = (source * target).sum() / source.square().sum().clamp(min=1e-6)
    spread = source.T @ source + MAP_PENALTY * len(source) * eye
    mapping = scale * eye + torch.linalg.solve(spread, source.T @ (target - scale * source))
    return ((drawn - plain.mean(dim=0)) @ mapping + own.mean(dim=0)).clamp(min=0).square()


def _world_features(own: np.ndarray, truth: np.ndarray, labels: int) -> Tensor:
    """Sampled from those kinds that no label's `own` features are near."""
    world = safetensors.numpy.load_file(WORLD)
    centers, axes, rest = (world[name].astype('f') for name in ('centers', 'axes', 'rest'))
    middle = centers.mean(axis=0)
    directions = (centers - middle) / np.linalg.norm(centers - middle, axis=1, keepdims=True)
    nearest = ((np.sqrt(own) - middle) @ directions.T).argmax(axis=1)
    is_other = np.ones(len(centers), bool)
    for label in range(labels):
        counts = np.bincount(nearest[truth == label], minlength=len(is_other))
        is_other &= counts <= ALIKE_SHARE * counts.sum()

    kinds, rng = np.flatnonzero(is_other).repeat(DRAWN_A_KIND), np.random.default_rng(0)
    along = rng.standard_normal((len(kinds), len(axes)), np.float32) @ axes
    others = rest * rng.standard_normal(along.shape, np.float32)
    return torch.tensor((centers[kinds] + along + others).clip(min=0) ** 2)
