"""The objectives of the kinds that give one label: `object`, `scene` and `pose`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.evaluation.metrics import percent
from triathlon_ros.tasks.calibration import best_temperature, calibrate_labels, error_scale
from triathlon_ros.tasks.heads import rotation_slots
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import Calibration
from triathlon_ros.training.objectives.base import Objective
from triathlon_ros.training.recipe import Recipe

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
