"""Teach a task to refuse what it does not know: the labels' clusters, and "none of them"."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import SHA256, Backbone
from triathlon_ros.tasks.task import Clusters
from triathlon_ros.training.examples import Examples, batches, joined
from triathlon_ros.training.network import FinishedStream, mixed_precision
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.trainer import Predictions, Trainer, minimized

CLUSTER_VIEWS = 1500
MIN_SAMPLES_A_LABEL = 20
MAX_VIEWS_A_SAMPLE = 4


def varied(trainer: Trainer, examples: Examples, wanted: int) -> Predictions:
    """For each sample, and for several views of each where there are fewer than `wanted`."""
    return trainer.predict(examples, min(math.ceil(wanted / len(examples)), MAX_VIEWS_A_SAMPLE))


def fit_clusters(trainer: Trainer, examples: Examples) -> dict[str, Clusters]:
    """On augmented views, so that a blur or a poor box is not refused as unfamiliar."""
    by_label: dict[str, list[Sample]] = {label: [] for label in examples.labels}
    for index in np.random.default_rng(examples.seed).permutation(len(examples.samples)):
        if (sample := examples.samples[index]).label:
            by_label[sample.label].append(sample)
    each = max(math.ceil(CLUSTER_VIEWS / len(by_label)), MIN_SAMPLES_A_LABEL)
    chosen = [sample for samples in by_label.values() for sample in samples[:each]]
    seen = varied(trainer, examples.of(chosen), CLUSTER_VIEWS)
    labels = seen.truth['label'].cpu().numpy()
    return {
        stream: Clusters.fit(features.cpu().numpy(), labels, len(by_label))
        for stream, features in seen.features.items()
    }


# Teach "none of them" what the rest of the world looks like, with no picture of it.
#
# Features of other things and places are drawn from `world`, and carried over to the task's colour
# stream by a linear map that is fitted on the task's own pictures. Only one output of the colour
# head changes, so the labels keep their order, and an answer takes no longer.

VIEWS, VIEWS_A_LABEL, VALIDATION_VIEWS = 400, 30, 100
DRAWN_A_KIND = 12
# A kind that is the nearest to this share of a label's views may well be that label.
ALIKE_SHARE = 0.08
MAP_PENALTY, HEAD_PENALTY = 1.0, 0.1
# Of the augmented validation views that had beaten "none" before.
MAX_LOST = 0.1


def learn_unknowns(trainer: Trainer, backbone: Backbone, split: Split) -> None:
    """Data that has real unknowns needs none of this. `world` fits only the usual backbone."""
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

    def odds_of_none(features: Tensor) -> Tensor:
        logits = features @ rows.cpu().T + biases.cpu()
        return logits[:, none] - logits[:, :none].logsumexp(dim=1)

    before, middle = odds_of_none(features), features.mean(dim=0)

    def shift(features: Tensor, change: Tensor) -> Tensor:
        return (features - middle) @ change[:-1] + change[-1]

    def cost(change: Tensor) -> Tensor:
        misfit = functional.binary_cross_entropy_with_logits(
            before + shift(features, change), is_unknown.float(), shares, reduction='sum'
        )
        return misfit + HEAD_PENALTY * change[:-1].square().sum()

    change = minimized(cost, torch.zeros(len(middle) + 1))
    held_out = varied(trainer, split.augmented_validation, VALIDATION_VIEWS).features['rgb'].cpu()
    held_out = held_out[odds_of_none(held_out) < 0]
    if len(held_out):
        after = odds_of_none(held_out) + shift(held_out, change)
        change[-1] -= after.quantile(1 - MAX_LOST).clamp(min=0)
    rows[none] += change[:-1].to(rows.device)
    biases[none] += float(change[-1] - middle @ change[:-1])


@torch.no_grad()
def _both_features(trainer: Trainer, backbone: Backbone, examples: Examples) -> dict[str, Tensor]:
    """Of augmented views and negatives: the colour stream's, and the plain backbone's."""
    colors = replace(
        examples, inputs={'rgb': examples.inputs['rgb']}, views=None, with_places=False
    )
    wanted = max(VIEWS, VIEWS_A_LABEL * len(examples.labels))
    order = np.random.default_rng(examples.seed).permutation(len(colors))[:wanted].tolist()
    views, size = (
        min(math.ceil(wanted / len(order)), 3 * MAX_VIEWS_A_SAMPLE),
        trainer.recipe.batch_size,
    )
    keys = [(view, index) for view in range(views) for index in order]
    stream, plain = (
        trainer.network.streams['rgb'].eval(),
        FinishedStream({}, backbone).to(trainer.device),
    )
    parts = []
    for batch in batches(
        colors, (keys[i : i + size] for i in range(0, len(keys), size)), trainer.device
    ):
        with mixed_precision(trainer.device):
            parts.append(
                {'own': stream(batch['rgb']), 'plain': plain(batch['rgb']), 'label': batch['label']}
            )
    return {name: values.cpu() for name, values in joined(parts).items()}


def _imagined(seen: dict[str, Tensor], labels: int) -> Tensor:
    """The colour stream's features of every kind of thing that is unlike the labels."""
    world = World.load()
    nearest, is_other = (
        world.nearest_kinds(seen['plain'].numpy()),
        np.ones(len(world.centers), bool),
    )
    for label in range(labels):
        counts = np.bincount(nearest[seen['label'].numpy() == label], minlength=len(is_other))
        is_other &= counts <= ALIKE_SHARE * counts.sum()
    kinds = np.flatnonzero(is_other).repeat(DRAWN_A_KIND)
    drawn = torch.tensor(world.imagine(kinds, np.random.default_rng(0))).sqrt()

    # Where the task's pictures tell nothing, the map only scales: a stream stays like its backbone.
    plain, own = seen['plain'].sqrt(), seen['own'].sqrt()
    source, target, eye = plain - plain.mean(dim=0), own - own.mean(dim=0), torch.eye(own.shape[1])
    scale = (source * target).sum() / source.square().sum().clamp(min=1e-6)
    spread = source.T @ source + MAP_PENALTY * len(source) * eye
    mapping = scale * eye + torch.linalg.solve(spread, source.T @ (target - scale * source))
    return ((drawn - plain.mean(dim=0)) @ mapping + own.mean(dim=0)).clamp(min=0).square()


# How the plain backbone sees many kinds of things and places: a Gaussian for each kind.

FILE = Path(__file__).with_name('world.safetensors')  # from recipes/world.py
SPEC = InputSpec((128, 128))


@dataclass(frozen=True, eq=False)
class World:
    """Of the square roots of features, which are nearer to Gaussian."""

    centers: np.ndarray  # kinds x features
    axes: np.ndarray  # a row each, as long as the kinds are wide along it
    rest: np.ndarray  # each feature's spread that the axes leave

    @classmethod
    def load(cls) -> World:
        return cls(**{k: v.astype('f') for k, v in safetensors.numpy.load_file(FILE).items()})

    def nearest_kinds(self, features: np.ndarray) -> np.ndarray:
        middle = self.centers.mean(axis=0)
        directions = self.centers - middle
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return ((np.sqrt(features) - middle) @ directions.T).argmax(axis=1)

    def imagine(self, kinds: np.ndarray, rng: Generator) -> np.ndarray:
        """The features of one picture of each of these kinds."""
        along = rng.standard_normal((len(kinds), len(self.axes)), np.float32) @ self.axes
        others = self.rest * rng.standard_normal(along.shape, np.float32)
        return (self.centers[kinds] + along + others).clip(min=0) ** 2
