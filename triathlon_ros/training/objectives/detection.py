"""The objective of the kind `detect`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pycocotools  # noqa: F401 - Validation needs it, and it is better missed before an epoch.
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.matching import BoxMatches, Wanted, match
from triathlon_ros.tasks.calibration import calibrate_detections
from triathlon_ros.tasks.heads import EDGES, MAX_LOG_REACH, TYPICAL_REACH, decode, line_up
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import Calibration
from triathlon_ros.training.objectives.base import Objective, Truth
from triathlon_ros.training.objectives.detection_targets import BACKGROUND, IGNORED, FrameExamples
from triathlon_ros.training.objectives.pyramid import Pyramid
from triathlon_ros.training.recipe import Recipe

# Nearly every location is background, and a head that starts unsure of that drowns in it.
FIRST_SCORE = 0.01
BOX_WEIGHT = 2.0
LABEL_WEIGHT = 0.5
UNCALIBRATED = Calibration(min_score=0.03)
# The penalty also hits things that do overlap, so it must earn its place, in points of mAP.
OVERLAP_PENALTY, LEAST_GAIN = 4.0, 0.3


class DetectionObjective(Objective):
    examples = FrameExamples
    readout = Pyramid

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        super().__init__(labels, recipe, symmetries)
        changes = recipe.augmentation
        unfit = {name: getattr(recipe, name) for name in ('strangers', 'unfamiliar_share')}
        unfit |= {
            name: getattr(changes, name)
            for name in ('roll', 'any_roll', 'new_background', 'no_context', 'occlusion')
        }
        if name := next(filter(unfit.get, unfit), None):
            raise BadInput(f"the recipe's {name} has no meaning for detection; set it to 0")
        if not line_up(recipe.inputs.values()):
            raise BadInput('to detect, the recipe needs one size, crop and context for both inputs')

    def init_head(self, head: nn.Module) -> None:
        head.get_parameter('bias').data[:-EDGES] = math.log(FIRST_SCORE)

    def loss(self, outputs: Tensor, truth: Truth) -> Tensor:
        """The quality focal loss (Li et al., 2020), which makes a score follow its box's fit."""
        label, logits = truth['label'], outputs[..., :-EDGES]
        is_own = label >= 0
        reach = outputs[is_own][:, -EDGES:].clamp(max=MAX_LOG_REACH).exp() * TYPICAL_REACH
        outwards = reach.new_tensor([-1, -1, 1, 1])
        misfit = generalized_box_iou_loss(reach * outwards, truth['reach'][is_own] * outwards)

        wanted = torch.zeros_like(logits)
        fit = (1 - misfit.detach()).clamp(min=0)
        wanted[is_own] = functional.one_hot(label[is_own], self.labels) * fit[:, None]
        focal = functional.binary_cross_entropy_with_logits(logits, wanted, reduction='none')
        is_known = (label != IGNORED)[..., None] & (is_own[..., None] | ~truth['unboxed'][:, None])
        focal = focal * (logits.sigmoid() - wanted) ** 2 * is_known
        # The focal loss alone takes thousands of steps to tell rare labels apart.
        naming = functional.cross_entropy(logits[is_own], label[is_own], reduction='sum')
        total = focal.sum() + BOX_WEIGHT * misfit.sum() + LABEL_WEIGHT * naming
        return total / is_own.sum().clamp(min=len(label))

    def accuracy(self, outputs: Tensor, truth: Truth) -> float:
        return self._matches(outputs, truth).mean_precision

    def misfit(self, outputs: Tensor, truth: Truth) -> float:
        # Average precision on a few dozen frames is too noisy to choose by.
        return float(self.loss(outputs, truth))

    def calibrate(self, outputs: Tensor, truth: Truth) -> Calibration:
        plain, penalized = (self._matches(outputs, truth, each) for each in (0, OVERLAP_PENALTY))
        gains = penalized.mean_precision >= plain.mean_precision + LEAST_GAIN
        matches, penalty = (penalized, OVERLAP_PENALTY) if gains else (plain, 0.0)
        # Where every box is right, the best fit would be flat, and call the background right too.
        anchors = [FIRST_SCORE] * len(outputs) + [1 - FIRST_SCORE]
        is_right = np.append(matches.is_right, np.greater(anchors, 0.5))
        fitted = calibrate_detections(np.append(matches.scores, anchors), is_right)
        least = max(fitted.min_score, self.recipe.min_score)
        return replace(fitted, min_score=least, overlap_penalty=penalty)

    def _matches(self, outputs: Tensor, truth: Truth, overlap_penalty: float = 0) -> BoxMatches:
        width, height = truth['size'][0].tolist()
        calibration = replace(UNCALIBRATED, overlap_penalty=overlap_penalty)
        found = [decode(each, (width, height), calibration) for each in outputs.cpu().numpy()]
        wanted = []
        for rows in truth['things'].cpu().numpy():
            rows = rows[rows[:, 4] != BACKGROUND]
            boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
            wanted.append(Wanted(rows[:, 4], boxes, rows[:, 5] > 0))
        return match(found, wanted, self.labels)
