"""The loss, accuracy and calibration of each kind of task. The trainer knows a kind only by these.

Those of `detect` need torchvision, and so are in `detection`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.evaluation.scores import percent
from triathlon_ros.tasks.heads import rotation_slots
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import MIN_SCORE, Calibration
from triathlon_ros.training.examples import ExampleSet
from triathlon_ros.training.network import Readout
from triathlon_ros.training.recipe import Recipe

CONFUSIONS_KEPT = 3
TEMPERATURES = np.geomspace(0.2, 10, 120)
# A prior against higher ones, log-normal. Without it, one mistake among a few samples flattens all
# scores, and the task refuses its own pictures. docs/recipes.md compares others.
USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 0.6, 0.4
OWN_REFUSED = 0.03  # the share of validation that the least score may refuse
# Easy validation data would push the threshold to 1, and then every harder picture is refused.
MAX_MIN_SCORE = 0.8

# The arccosine's gradient is unbounded at 1; this caps it at about a quarter of a degree.
MAX_COSINE = 1 - 1e-5
ERROR_WEIGHT = 0.1
# Errors below a degree or so are within the noise of real labels.
ERROR_FLOOR = 0.01

Truth = dict[str, Tensor]


class Objective(ABC):
    examples: type[ExampleSet] = ExampleSet
    readout: type[Readout] = Readout

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        self.names, self.labels, self.recipe = labels, len(labels), recipe

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Truth) -> Tensor: ...

    @abstractmethod
    def accuracy(self, outputs: Tensor, truth: Truth) -> float:
        """In percent."""

    @abstractmethod
    def misfit(self, outputs: Tensor, truth: Truth) -> float:
        """Two streams are weighed so that this is least."""

    @abstractmethod
    def calibrate(self, outputs: Tensor, truth: Truth) -> Calibration: ...

    def shortfall(self, outputs: Tensor, truth: Truth) -> list[float]:
        """The figures that int8 may hardly raise."""
        return [100 - self.accuracy(outputs, truth)]

    def confusions(self, outputs: Tensor, truth: Truth) -> list[list[Any]] | None:
        """The commonest mistakes, as the true label, the given one and how often."""
        return None

    def init_head(self, head: nn.Module) -> None:
        """Set where a new head starts."""
        return


class LabelObjective(Objective):
    """Of `object` and `scene`. The logit after the labels' is that of "none"."""

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.labels + 1]

    def loss(self, outputs: Tensor, truth: Truth) -> Tensor:
        return functional.cross_entropy(
            self.logits(outputs), truth['label'], label_smoothing=self.recipe.label_smoothing
        )

    def correct(self, outputs: Tensor, truth: Truth) -> Tensor:
        return outputs[:, : self.labels].argmax(dim=1) == truth['label']

    def accuracy(self, outputs: Tensor, truth: Truth) -> float:
        return percent(self.correct(outputs, truth)[truth['label'] < self.labels].tolist())

    def misfit(self, outputs: Tensor, truth: Truth) -> float:
        return _best_temperature(*_arrays(self.logits(outputs), truth['label']))[0]

    def calibrate(self, outputs: Tensor, truth: Truth) -> Calibration:
        fitted = calibrate_labels(*_arrays(self.logits(outputs), truth['label']))
        return replace(fitted, min_score=max(fitted.min_score, self.recipe.min_score))

    def shortfall(self, outputs: Tensor, truth: Truth) -> list[float]:
        """By the true label's score. A count of near ties that flip is off by half a point."""
        scores = outputs[:, : self.labels].softmax(dim=1)
        return [100 - 100 * float(scores.gather(1, truth['label'][:, None]).mean())]

    def confusions(self, outputs: Tensor, truth: Truth) -> list[list[Any]]:
        given = outputs[:, : self.labels].argmax(dim=1).tolist()
        pairs = Counter(zip(truth['label'].tolist(), given, strict=True)).most_common()
        return [
            [self.names[true], self.names[other], count]
            for (true, other), count in pairs
            if true not in (other, self.labels)
        ][:CONFUSIONS_KEPT]


class PoseObjective(LabelObjective):
    """Cross-entropy, plus the angle to the nearest rotation that looks like the true one."""

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        super().__init__(labels, recipe, symmetries)
        by_label = [symmetries.get(label, Symmetry()) for label in labels]
        self._is_spherical = torch.tensor([symmetry.is_any_turn for symmetry in by_label])
        equivalents = [symmetry.rotations() for symmetry in by_label]
        most = max(map(len, equivalents))
        self._equivalents = torch.tensor(
            np.stack([np.resize(t, (most, 3, 3)) for t in equivalents])
        ).float()

    def loss(self, outputs: Tensor, truth: Truth) -> Tensor:
        angle, log_expected = self._angles(outputs, truth)
        # The likelihood of an exponential distribution, whose mean the head learns to expect.
        error_loss = (angle.detach() + ERROR_FLOOR) * torch.exp(-log_expected) + log_expected
        each = self.recipe.rotation_weight * angle + ERROR_WEIGHT * error_loss
        is_own = truth['label'] < self.labels
        return super().loss(outputs, truth) + (each * is_own).sum() / is_own.sum().clamp(min=1)

    def correct(self, outputs: Tensor, truth: Truth) -> Tensor:
        return super().correct(outputs, truth) & (self._angles(outputs, truth)[0].rad2deg() < 20)

    def calibrate(self, outputs: Tensor, truth: Truth) -> Calibration:
        angle, log_expected = _arrays(*self._angles(outputs, truth))
        # The factor on the expected errors that covers this share of the true ones.
        ratios = angle / np.exp(log_expected)
        scale = np.quantile(ratios, self.recipe.error_coverage, method='higher')
        return replace(super().calibrate(outputs, truth), error_scale=float(scale))

    def shortfall(self, outputs: Tensor, truth: Truth) -> list[float]:
        """Of accuracy, and the median error in degrees."""
        median = self._angles(outputs, truth)[0].rad2deg().median()
        return [100 - self.accuracy(outputs, truth), float(median)]

    def _angles(self, outputs: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        count, length = rotation_slots(self.labels, self.recipe.rotation_form)
        label = truth['label'].clamp(max=self.labels - 1)
        slots = outputs[:, self.labels + 1 :].reshape(-1, count, length)
        slot = slots[torch.arange(len(label), device=label.device), label % count]
        rotation = (_from_two_columns if length == 7 else _from_quaternion)(slot[:, :-1])
        self._equivalents = self._equivalents.to(outputs.device)
        targets = truth['rotation'][:, None] @ self._equivalents[label]
        trace = (rotation[:, None] * targets).sum(dim=(2, 3)).amax(dim=1)
        self._is_spherical = self._is_spherical.to(outputs.device)
        trace = trace.masked_fill(self._is_spherical[label], 3)
        return ((trace - 1) / 2).clamp(-MAX_COSINE, MAX_COSINE).acos(), slot[:, -1].clamp(-8, 3)


def _arrays(first: Tensor, second: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return first.cpu().numpy(), second.cpu().numpy()


def _from_two_columns(values: Tensor) -> Tensor:
    first, second = functional.normalize(values[:, :3]), values[:, 3:]
    second = functional.normalize(second - (first * second).sum(dim=1, keepdim=True) * first)
    return torch.stack([first, second, torch.linalg.cross(first, second)], dim=2)


def _from_quaternion(values: Tensor) -> Tensor:
    x, y, z, w = functional.normalize(values).unbind(dim=1)
    zero = torch.zeros_like(x)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], dim=1).view(-1, 3, 3)
    return torch.eye(3, device=values.device) + 2 * w[:, None, None] * cross + 2 * cross @ cross


def calibrate_labels(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """The last logit is that of "none"."""
    _, temperature = _best_temperature(logits, labels)
    own = logits[labels < logits.shape[1] - 1]
    best_scores = np.exp(_log_softmax(own / temperature)[:, :-1].max(axis=1))
    # A new sample falls below the k lowest of n with a chance of k / (n + 1). With few, k is 0.
    lowest = np.sort(best_scores)[: int(OWN_REFUSED * (len(own) + 1))]
    return Calibration(temperature, min(float(lowest.max(initial=MIN_SCORE)), MAX_MIN_SCORE))


def _best_temperature(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The least cross-entropy with its prior, and the temperature that gives it."""
    # Laplace's rule: n right answers out of n earn a confidence of (n + 1) / (n + 2), not 1.
    smoothing = 1 / (len(labels) + 2)
    wanted = np.full(logits.shape, smoothing / logits.shape[1])
    wanted[np.arange(len(labels)), labels] += 1 - smoothing

    def cost(temperature: float) -> float:
        deviation = max(math.log(temperature / USUAL_TEMPERATURE), 0) / TEMPERATURE_SPREAD
        return float(deviation**2 / 2 - np.sum(wanted * _log_softmax(logits / temperature)))

    return min((cost(temperature), temperature) for temperature in TEMPERATURES.tolist())


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
