"""Distillation: the streams learn to predict a stronger network's features."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from triathlon_ros.datasets.sample import digest_of
from triathlon_ros.errors import BadInput
from triathlon_ros.files import replacing
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import FEATURES
from triathlon_ros.training.examples import (
    ExampleSet,
    Key,
    batches,
    in_batches,
    in_order,
    place_key,
)
from triathlon_ros.training.network import Batch, Stages, mixed_precision, pooled
from triathlon_ros.training.recipe import Augmentation, Teacher
from triathlon_ros.training.trainer import minimized

BATCH_SIZE = 32
# A side of a map's cell, in patches. A stream's cells are larger still, and maps fill the memory.
CELL_PATCHES = 2
# A small picture is enlarged to at most so many times its pixels, but to so many patches.
MAX_ENLARGED, MIN_PATCHES = 1.5, 81

# Of the linear probe on the teacher's features. With a stronger penalty it would learn less; with a
# weaker one, every wrong label.
FEATURE_LENGTH, HEAD_PENALTY = 4.0, 1.0

Embedding = tuple[Tensor, Tensor]  # the class token, and a map of the patches' tokens


@dataclass(frozen=True)
class _Pictures:
    examples: ExampleSet
    spec: InputSpec

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        view = self.examples.view(key)
        return {'pixels': self.spec.prepare(view.frame, view.box)}


class TeacherNetwork:
    """With a `cache` folder, it embeds a picture only once, in whichever run."""

    def __init__(
        self, teacher: Teacher, device: torch.device, quiet: bool = True, cache: Path | None = None
    ) -> None:
        self._teacher, self._device, self._quiet, self._cache = teacher, device, quiet, cache
        self._model = _load(teacher.model).to(device).eval()
        self._patch = self._model.config.patch_size

    def views(self, examples: ExampleSet, color: InputSpec) -> Tensor:
        """The features of each framing, views x samples x features, centred on their mean."""
        pictures = _Pictures(examples, replace(color, size=self._teacher.size))
        keys = in_order(len(examples.samples), examples.views or 1, BATCH_SIZE)
        parts = [
            torch.cat([whole, cells.mean(dim=(1, 2))])
            for whole, cells in self._embed(pictures, keys)
        ]
        return _centred(parts, 0).view(-1, len(examples.samples), len(parts[0]))

    def maps(self, examples: ExampleSet, color: InputSpec) -> Embedding:
        """The features of each sample's box as it is, and a map of its parts', both centred."""
        plain = replace(examples, augmentation=Augmentation(), views=None)
        by_size: dict[tuple[int, int], list[Key]] = defaultdict(list)
        for index, sample in enumerate(examples.samples):
            by_size[self._size_for(sample.box_in(sample.source.load(False)))].append((0, index))
        grid = [-(-(side // self._patch) // CELL_PATCHES) for side in self._teacher.size[::-1]]
        wholes, maps = {}, {}
        for size, keys in by_size.items():
            pictures = _Pictures(plain, replace(color, size=size, crop='stretch', context=1))
            parts = in_batches(keys, BATCH_SIZE)
            for key, (whole, cells) in zip(keys, self._embed(pictures, parts), strict=True):
                resized = functional.interpolate(cells[None].float(), grid, mode='bilinear')
                wholes[key], maps[key] = whole, resized[0].half()
        order = sorted(wholes)
        return _centred([wholes[k] for k in order], 0), _centred([maps[k] for k in order], 0, 2, 3)

    def _size_for(self, box: Box) -> tuple[int, int]:
        (width, height), patch = self._teacher.size, self._patch
        pixels = max(MAX_ENLARGED * box.width * box.height, MIN_PATCHES * patch**2)
        scale = min(math.sqrt(pixels / (width * height)), 1)
        return round(scale * width / patch) * patch, round(scale * height / patch) * patch

    def _embed(self, pictures: _Pictures, keys: list[list[Key]]) -> Iterator[Embedding]:
        loader = batches(pictures, keys, self._device)
        for batch in tqdm(loader, 'teacher', len(keys), leave=False, disable=self._quiet):
            pixels = batch['pixels']
            yield from self._cached(pixels, self._cache) if self._cache else self._forward(pixels)

    def _cached(self, pixels: Tensor, cache: Path) -> Iterator[Embedding]:
        name = f'{self._teacher.model} {pixels.shape[1:]}'.encode()
        files = [cache / digest_of(name, picture.cpu().numpy()) for picture in pixels]
        if new := [row for row, file in enumerate(files) if not file.exists()]:
            cache.mkdir(parents=True, exist_ok=True)
            for row, (whole, cells) in zip(new, self._forward(pixels[new]), strict=True):
                with replacing(files[row]) as temporary:
                    temporary.write_bytes(save({'whole': whole, 'cells': cells.contiguous()}))
        for file in files:
            kept = load(file.read_bytes())
            yield kept['whole'], kept['cells']

    def _forward(self, pixels: Tensor) -> Iterator[Embedding]:
        rows, columns = (side // self._patch for side in pixels.shape[2:])
        with torch.no_grad(), mixed_precision(self._device):
            tokens = self._model(pixels).last_hidden_state
        patches = tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns)).float()
        grid = -(-rows // CELL_PATCHES), -(-columns // CELL_PATCHES)
        cells = functional.adaptive_avg_pool2d(patches, grid)
        return zip(tokens[:, 0].half().cpu(), cells.half().cpu(), strict=True)


def _centred(parts: list[Tensor], *over: int) -> Tensor:
    features = torch.stack(parts)
    return features.sub_(features.mean(dim=over, keepdim=True))


def _load(name: str) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        return transformers.AutoModel.from_pretrained(name)
    except ImportError:
        raise BadInput(
            f'the teacher needs a transformers that runs on torch {torch.__version__}: '
            'pip install "transformers<5"'
        ) from None
    except OSError as error:
        raise BadInput(
            f"the teacher {name} can't be loaded ({error}); "
            'to train without one, use a recipe with `teacher: null`'
        ) from None


def teacher_losses(teacher: Teacher, targets: Any, examples: ExampleSet) -> list[nn.Module]:
    """`targets` are from `TeacherNetwork.views` if the teacher has views, and else from `maps`."""
    if teacher.views:
        return [_ViewDistillation(teacher, targets, examples)]
    losses = [_MapDistillation, _LabelDistillation] if teacher.label_weight else [_MapDistillation]
    return [loss(teacher, targets, examples) for loss in losses]


class _Distillation(nn.Module):
    def __init__(self, teacher: Teacher, weight: float, examples: ExampleSet) -> None:
        super().__init__()
        # Which of the things in a box is meant shows from its surroundings, which a map leaves out.
        by_sample = [teacher.in_boxes if sample.box else 1.0 for sample in examples.samples]
        self.weight, self.sample_weights = weight, torch.tensor([*by_sample, 0.0])

    def losses(self, batch: Batch, stages: Stages, outputs: Batch) -> Iterator[Tensor]:
        """Each has a value for each example."""
        raise NotImplementedError

    def forward(self, batch: Batch, stages: Stages, outputs: Batch) -> Tensor:
        losses = torch.stack([*self.losses(batch, stages, outputs)])
        return self.weight * (losses * _for_batch(self.sample_weights, batch)).mean(dim=1).sum()


class _ViewDistillation(_Distillation):
    """The teacher has seen the very framing that a step shows."""

    def __init__(self, teacher: Teacher, targets: Tensor, examples: ExampleSet) -> None:
        super().__init__(teacher, teacher.weight, examples)
        self.targets, self.projections = targets, _projections(examples, targets.shape[-1])

    def losses(self, batch: Batch, stages: Stages, outputs: Batch) -> Iterator[Tensor]:
        wanted = _for_batch(self.targets[int(batch['epoch'][0]) % len(self.targets)], batch)
        for name, projection in self.projections.items():
            yield _cosine_distance(projection(pooled(stages[name])), wanted)


class _MapDistillation(_Distillation):
    """Each cell of a stream's last map predicts what the teacher saw at that place in the sample.

    That is many targets from one picture, and any framing can be cut from one map.
    """

    def __init__(self, teacher: Teacher, targets: Embedding, examples: ExampleSet) -> None:
        super().__init__(teacher, teacher.weight, examples)
        self.map_ratio, (self.wholes, self.maps) = teacher.map_ratio, targets
        self.projections = _projections(examples, 2 * self.maps.shape[1])
        self.cell_projections = _projections(examples, self.maps.shape[1])

    def losses(self, batch: Batch, stages: Stages, outputs: Batch) -> Iterator[Tensor]:
        wholes, maps = _for_batch(self.wholes, batch), _for_batch(self.maps, batch)
        for name, projection in self.projections.items():
            last = stages[name][-1]
            wanted = cut_from(maps, batch[place_key(name)], last.shape[2:])
            overall = torch.cat([wholes, wanted.mean(dim=(2, 3))], dim=1)
            cells = self.cell_projections[name](last.float().movedim(1, -1))
            yield _cosine_distance(projection(pooled(stages[name])), overall)
            yield self.map_ratio * _cosine_distance(cells, wanted.movedim(1, -1)).mean(dim=(1, 2))


class _LabelDistillation(_Distillation):
    """Each head also gives the scores of a linear head on the teacher's map, for the crop it sees.

    They say which labels are alike, and doubt a wrong one.
    """

    head: Tensor

    def __init__(self, teacher: Teacher, targets: Embedding, examples: ExampleSet) -> None:
        super().__init__(teacher, teacher.label_weight, examples)
        self.wholes, self.maps = targets
        names = [*examples.labels, '']
        truth = torch.tensor([names.index(sample.label) for sample in examples.samples])
        features = _side_by_side(self.wholes, self.maps.mean(dim=(2, 3)))

        def cost(head: Tensor) -> Tensor:
            misfit = functional.cross_entropy(features @ head, truth)
            return misfit + HEAD_PENALTY * head.square().sum() / len(truth)

        self.register_buffer('head', minimized(cost, torch.zeros(features.shape[1], len(names))))

    def losses(self, batch: Batch, stages: Stages, outputs: Batch) -> Iterator[Tensor]:
        wholes, maps = _for_batch(self.wholes, batch), _for_batch(self.maps, batch)
        for name, logits in outputs.items():
            shown = cut_from(maps, batch[place_key(name)], stages[name][-1].shape[2:])
            scores = (_side_by_side(wholes, shown.mean(dim=(2, 3))) @ self.head).softmax(dim=1)
            yield functional.cross_entropy(logits[:, : scores.shape[1]], scores, reduction='none')


def cut_from(maps: Tensor, places: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The maps as the crops frame them. Beyond a map there are zeros, which teach nothing."""
    grid = functional.affine_grid(places, [len(maps), 1, *shape], align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)


def _side_by_side(*features: Tensor) -> Tensor:
    return FEATURE_LENGTH * torch.cat([functional.normalize(f.float()) for f in features], dim=1)


def _projections(examples: ExampleSet, width: int) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(FEATURES, width) for name in examples.inputs})


def _for_batch(targets: Tensor, batch: Batch) -> Tensor:
    """A negative has no target. It gets the last row, which in `sample_weights` is 0."""
    indices = batch['index']
    return targets[indices.clamp(max=len(targets) - 1).cpu()].to(indices.device, torch.float32)


def _cosine_distance(features: Tensor, wanted: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(features, wanted, dim=-1)
