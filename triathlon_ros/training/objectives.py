"""How a kind of task is taught. The rest of the trainer knows a kind only through this."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.evaluation.scores import percent
from triathlon_ros.tasks.heads import rotation_slots
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import MIN_SCORE, Calibration, Clusters, nearest_distance
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.network import Readout
from triathlon_ros.training.recipe import Recipe

Truth = dict[str, Tensor]


class Objective(ABC):
    examples: type[Examples] = Examples
    readout: type[Readout] = Readout

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        self.labels, self.recipe = len(labels), recipe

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

    def confusions(self, outputs: Tensor, truth: Truth) -> list[tuple[int, int, int]] | None:
        """The true label, the given one and how often, commonest first."""
        return None

    def init_head(self, head: nn.Module) -> None:
        """Set where a new head starts."""
        return


# The objectives of the kinds that give one label: `object`, `scene` and `pose`.

# The arccosine's gradient is unbounded at 1; this caps it at about a quarter of a degree.
MAX_COSINE = 1 - 1e-5
ERROR_WEIGHT = 0.1
# Errors below a degree or so are within the noise of real labels.
ERROR_FLOOR = 0.01


class LabelObjective(Objective):
    def logits(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.labels + 1]

    def loss(self, outputs: Tensor, truth: dict[str, Tensor]) -> Tensor:
        return functional.cross_entropy(
            self.logits(outputs), truth['label'], label_smoothing=self.recipe.label_smoothing
        )

    def correct(self, outputs: Tensor, truth: dict[str, Tensor]) -> Tensor:
        return outputs[:, : self.labels].argmax(dim=1) == truth['label']

    def accuracy(self, outputs: Tensor, truth: dict[str, Tensor]) -> float:
        return percent(self.correct(outputs, truth)[truth['label'] < self.labels].tolist())

    def misfit(self, outputs: Tensor, truth: dict[str, Tensor]) -> float:
        return best_temperature(*_arrays(self.logits(outputs), truth['label']))[0]

    def calibrate(self, outputs: Tensor, truth: dict[str, Tensor]) -> Calibration:
        fitted = calibrate_labels(*_arrays(self.logits(outputs), truth['label']))
        return replace(fitted, min_score=max(fitted.min_score, self.recipe.min_score))

    def shortfall(self, outputs: Tensor, truth: dict[str, Tensor]) -> list[float]:
        """By the true label's score. A count of near ties that flip is off by half a point."""
        scores = outputs[:, : self.labels].softmax(dim=1)
        return [100 - 100 * float(scores.gather(1, truth['label'][:, None]).mean())]

    def confusions(self, outputs: Tensor, truth: dict[str, Tensor]) -> list[tuple[int, int, int]]:
        given = outputs[:, : self.labels].argmax(dim=1).tolist()
        pairs = Counter(zip(truth['label'].tolist(), given, strict=True)).most_common()
        return [
            (true, other, count)
            for (true, other), count in pairs
            if true not in (other, self.labels)
        ]


class PoseObjective(LabelObjective):
    """Cross-entropy, plus the angle to the nearest rotation that looks like the true one."""

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        super().__init__(labels, recipe, symmetries)
        by_label = [symmetries.get(label, Symmetry()) for label in labels]
        self._is_any_turn = torch.tensor([symmetry.is_any_turn for symmetry in by_label])
        twins = [symmetry.rotations() for symmetry in by_label]
        most = max(map(len, twins))
        self._twins = torch.tensor(np.stack([np.resize(t, (most, 3, 3)) for t in twins])).float()

    def loss(self, outputs: Tensor, truth: dict[str, Tensor]) -> Tensor:
        angle, log_expected = self._angles(outputs, truth)
        # The likelihood of an exponential distribution, whose mean the head learns to expect.
        surprise = (angle.detach() + ERROR_FLOOR) * torch.exp(-log_expected) + log_expected
        each = self.recipe.rotation_weight * angle + ERROR_WEIGHT * surprise
        is_own = truth['label'] < self.labels
        return super().loss(outputs, truth) + (each * is_own).sum() / is_own.sum().clamp(min=1)

    def correct(self, outputs: Tensor, truth: dict[str, Tensor]) -> Tensor:
        return super().correct(outputs, truth) & (self._angles(outputs, truth)[0].rad2deg() < 20)

    def calibrate(self, outputs: Tensor, truth: dict[str, Tensor]) -> Calibration:
        angle, log_expected = _arrays(*self._angles(outputs, truth))
        scale = error_scale(angle, np.exp(log_expected), self.recipe.error_coverage)
        return replace(super().calibrate(outputs, truth), error_scale=scale)

    def shortfall(self, outputs: Tensor, truth: dict[str, Tensor]) -> list[float]:
        """Of accuracy, and the median error in degrees."""
        median = self._angles(outputs, truth)[0].rad2deg().median()
        return [100 - self.accuracy(outputs, truth), float(median)]

    def _angles(self, outputs: Tensor, truth: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        count, length = rotation_slots(self.labels, self.recipe.rotation_form)
        label = truth['label'].clamp(max=self.labels - 1)
        slots = outputs[:, self.labels + 1 :].reshape(-1, count, length)
        slot = slots[torch.arange(len(label), device=label.device), label % count]
        rotation = (_from_two_columns if length == 7 else _from_quaternion)(slot[:, :-1])
        self._twins = self._twins.to(outputs.device)
        targets = truth['rotation'][:, None] @ self._twins[label]
        trace = (rotation[:, None] * targets).sum(dim=(2, 3)).amax(dim=1)
        self._is_any_turn = self._is_any_turn.to(outputs.device)
        trace = trace.masked_fill(self._is_any_turn[label], 3)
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


# Fit, on held-out samples, what makes scores, refusals and error bounds honest.

TEMPERATURES = np.geomspace(0.2, 10, 120)
# A prior against higher ones, log-normal. Without it, one mistake among a few samples flattens all
# scores, and the task refuses its own pictures. docs/recipes.md compares others.
USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 0.6, 0.4
OFFSETS = np.linspace(-6, 6, 121)
OWN_REFUSED = 0.03
# Easy validation data would push the threshold to 1, and then every harder picture is refused.
MAX_MIN_SCORE = 0.8
# Of the median distance. Views of a few samples can lie closer together than new pictures will.
MIN_LIMIT_RATIO = 1.3


def calibrate_labels(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """The last logit is that of "none"."""
    _, temperature = best_temperature(logits, labels)
    own = logits[labels < logits.shape[1] - 1]
    best_scores = np.exp(_log_softmax(own / temperature)[:, :-1].max(axis=1))
    # A new sample falls below the k lowest of n with a chance of k / (n + 1). With few, k is 0.
    lowest = np.sort(best_scores)[: int(OWN_REFUSED * (len(own) + 1))]
    return Calibration(temperature, min(float(lowest.max(initial=MIN_SCORE)), MAX_MIN_SCORE))


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The least cross-entropy with its prior, and the temperature that gives it."""
    # Laplace's rule: n right answers out of n earn a confidence of (n + 1) / (n + 2), not 1.
    doubt = 1 / (len(labels) + 2)
    wanted = np.full(logits.shape, doubt / logits.shape[1])
    wanted[np.arange(len(labels)), labels] += 1 - doubt

    def cost(temperature: float) -> float:
        surprise = max(math.log(temperature / USUAL_TEMPERATURE), 0) / TEMPERATURE_SPREAD
        return float(surprise**2 / 2 - np.sum(wanted * _log_softmax(logits / temperature)))

    return min((cost(temperature), temperature) for temperature in TEMPERATURES.tolist())


def calibrate_detections(scores: np.ndarray, is_right: np.ndarray) -> Calibration:
    """Platt's scaling, from a detection's raw score to the chance that it is right."""
    scores = scores.clip(1e-6, 1 - 1e-6)
    logits = np.log(scores / (1 - scores)).astype(np.float32)
    right, wrong = is_right.sum(), (~is_right).sum()
    wanted = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    fits = []
    for temperature in TEMPERATURES.tolist():
        scaled = logits / temperature + OFFSETS[:, None].astype(np.float32)
        losses = np.sum(np.logaddexp(0, scaled) - wanted * scaled, axis=1)
        fits.append((losses.min(), temperature, float(OFFSETS[losses.argmin()])))
    _, temperature, offset = min(fits)
    return Calibration(temperature, MIN_SCORE, offset=offset)


def error_scale(errors: np.ndarray, expected: np.ndarray, coverage: float) -> float:
    """The factor on the expected errors that covers this share of the true ones."""
    return float(np.quantile(errors / expected, coverage, method='higher'))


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


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
