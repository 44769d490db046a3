"""Train a detector: its targets, its pyramid and its objective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pycocotools  # noqa: F401 - Validation needs it, and it is better missed before an epoch.
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork, generalized_box_iou_loss

from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.matching import BoxMatches, Wanted, match
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.folding import Tensors, decoder_weights
from triathlon_ros.tasks.heads import EDGES, MAX_LOG_REACH, TYPICAL_REACH, decode, line_up
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.pyramid import CHANNELS, PREFIX, STAGE_CHANNELS, TOWER
from triathlon_ros.tasks.task import MIN_SCORE, Calibration
from triathlon_ros.training.augmentation import TrainingView
from triathlon_ros.training.examples import ExampleSet
from triathlon_ros.training.network import Readout
from triathlon_ros.training.objectives import TEMPERATURES, Objective, Truth
from triathlon_ros.training.recipe import Recipe

# A box is found on the levels where its mean side is between these many strides.
SIDE_IN_STRIDES = (2.5, 10)
LOCATIONS_A_LEVEL = 9
# With less of it in view, a thing is neither wanted nor a mistake.
MIN_VISIBLE = 0.3
BACKGROUND, IGNORED = -1, -2

# Nearly every location is background, and a head that starts unsure of that drowns in it.
FIRST_SCORE = 0.01
BOX_WEIGHT = 2.0
LABEL_WEIGHT = 0.5
UNCALIBRATED = Calibration(min_score=0.03)
# The penalty also hits things that do overlap, so it must earn its place, in points of mAP.
OVERLAP_PENALTY, LEAST_GAIN = 4.0, 0.3
OFFSETS = np.linspace(-6, 6, 121)  # logits that calibration tries


class DetectionExampleSet(ExampleSet):
    @cached_property
    def _most_things(self) -> int:
        return max(len(sample.things) for sample in self.samples)

    def truth(self, view: TrainingView, index: int) -> dict[str, np.ndarray]:
        """`things` has a row each: the corners, the label, and whether to ignore it.

        `unboxed` tells for each label whether the frame may show it without a box.
        """
        spec = next(iter(self.inputs.values()))
        window, width, height = spec.window(view.box), *spec.size
        things = np.full((self._most_things, 6), BACKGROUND, np.float32)
        anywhere = [t for t in view.things if t.is_crowd and t.box == view.frame.whole]
        for row, thing in zip(things, view.things, strict=False):
            box = thing.box.clipped(*view.frame.size)
            corners = np.array([[box.x, box.y], [box.x + box.width, box.y + box.height]])
            corners = (corners - (window.x, window.y)) / (window.width, window.height)
            inside = corners.clip(0, 1)
            visible = np.diff(inside, axis=0).prod() / np.diff(corners, axis=0).prod()
            if visible and thing.label in self.labels:
                is_ignored = thing.is_crowd or visible < MIN_VISIBLE
                row[:] = *(inside * spec.size).flat, self.labels.index(thing.label), is_ignored
        boxed = things[[row for row, thing in enumerate(view.things) if thing not in anywhere]]
        label, reach = assign(boxed[boxed[:, 4] != BACKGROUND], spec.size)
        return {
            'things': things,
            'label': label,
            'reach': reach,
            'size': np.array([width, height]),
            'unboxed': np.isin(self.labels, [thing.label for thing in anywhere]),
        }


def assign(things: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each location's label, and its distances in strides to the edges of that thing.

    The choice depends on the boxes alone. So streams that train apart answer at the same locations,
    and their outputs can be averaged.
    """
    points, strides = pyramid.locations(size)
    label, reach = np.full(len(points), BACKGROUND), np.ones((len(points), 4), np.float32)
    areas = np.prod(things[:, 2:4] - things[:, :2], axis=1)
    # Ignored things go first, and then the large ones: where two want a location, the later has it.
    for thing in things[np.lexsort((-areas, -things[:, 5]))]:
        first, last, (own_label, is_ignored) = thing[:2], thing[2:4], thing[4:]
        distances = np.hstack([points - first, last - points]) / strides[:, None]
        is_inside = distances.min(axis=1) > 0
        if is_ignored:
            label[is_inside] = IGNORED
            continue
        off_center = np.sum(((points - (first + last) / 2) / (last - first)) ** 2, axis=1)
        for stride in _strides_for(float(np.sqrt(np.prod(last - first)))):
            level = np.flatnonzero(strides == stride)
            nearest = level[np.argsort(off_center[level], kind='stable')[:LOCATIONS_A_LEVEL]]
            # A thin thing may lie between two rows of locations.
            chosen = nearest[is_inside[nearest]] if is_inside[nearest].any() else nearest[:1]
            label[chosen], reach[chosen] = own_label, distances[chosen]
    return label, reach


def _strides_for(side: float) -> list[int]:
    (least, most), strides = SIDE_IN_STRIDES, pyramid.STRIDES
    side = min(max(side, least * strides[0]), most * strides[-1])
    return [stride for stride in strides if least <= side / stride <= most]


class Pyramid(Readout):
    """The trainable form of `tasks.pyramid`."""

    def __init__(self) -> None:
        super().__init__()
        self.fpn = FeaturePyramidNetwork(list(STAGE_CHANNELS), CHANNELS)
        self.tower = nn.Sequential(
            *(Conv2dNormActivation(CHANNELS, CHANNELS, norm_layer=None) for _ in TOWER)
        )
        for conv in (module for module in self.tower.modules() if isinstance(module, nn.Conv2d)):
            nn.init.kaiming_normal_(conv.weight, nonlinearity='relu')

    def forward(self, stages: list[Tensor]) -> Tensor:
        levels = self.fpn(dict(enumerate(stages[-len(STAGE_CHANNELS) :]))).values()
        rows = [self.tower(level).permute(0, 2, 3, 1).flatten(1, 2) for level in levels]
        return torch.cat(rows, dim=1).float()

    def export(self) -> dict[str, np.ndarray]:
        weights = self.state_dict().items()
        return {f'{PREFIX}.{name}': each.half().cpu().numpy() for name, each in weights}

    def start_from(self, stream: Tensors) -> None:
        if weights := decoder_weights(stream):
            self.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})


class DetectionObjective(Objective):
    examples = DetectionExampleSet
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
        label_loss = functional.cross_entropy(logits[is_own], label[is_own], reduction='sum')
        total = focal.sum() + BOX_WEIGHT * misfit.sum() + LABEL_WEIGHT * label_loss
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
        fitted = _platt_scaling(np.append(matches.scores, anchors), is_right)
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


def _platt_scaling(scores: np.ndarray, is_right: np.ndarray) -> Calibration:
    """From a detection's raw score to the chance that it is right."""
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
