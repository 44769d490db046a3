"""What a stronger network, a vision transformer, sees in the samples. It is never shipped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.training.batches import batches, in_order
from triathlon_ros.training.examples import Examples, Key
from triathlon_ros.training.precision import mixed_precision
from triathlon_ros.training.recipe import Augmentation, Teacher

BATCH_SIZE = 16
# A side of a map's cell, in patches. A stream's cells are larger still, and maps fill the memory.
CELL_PATCHES = 2


@dataclass(frozen=True)
class _Pictures:
    examples: Examples
    spec: InputSpec

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        view = self.examples.view(key)
        return {'pixels': self.spec.prepare(view.frame, view.box)}


def embed_views(
    teacher: Teacher, examples: Examples, color: InputSpec, device: torch.device, quiet: bool
) -> Tensor:
    """The features of each framing, views x samples x features, centred on their mean."""
    pictures = _Pictures(examples, replace(color, size=teacher.size))
    parts = [
        torch.cat([whole, patches.mean(dim=(2, 3))], dim=1).half().cpu()
        for whole, patches in _looks(teacher, pictures, device, quiet)
    ]
    return _centred(parts, 0).view(-1, len(examples.samples), parts[0].shape[1])


def embed_maps(
    teacher: Teacher, examples: Examples, color: InputSpec, device: torch.device, quiet: bool
) -> tuple[Tensor, Tensor]:
    """The features of each sample's box as it is, and a map of its parts', both centred."""
    plain = replace(examples, augmentation=Augmentation(), views=None)
    pictures = _Pictures(plain, replace(color, size=teacher.size, crop='stretch', context=1))
    wholes, maps = [], []
    for whole, patches in _looks(teacher, pictures, device, quiet):
        rows, columns = (-(-side // CELL_PATCHES) for side in patches.shape[2:])
        wholes.append(whole.half().cpu())
        maps.append(functional.adaptive_avg_pool2d(patches, (rows, columns)).half().cpu())
    return _centred(wholes, 0), _centred(maps, 0, 2, 3)


def _looks(
    teacher: Teacher, pictures: _Pictures, device: torch.device, quiet: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each batch, the class token and the grid of patch tokens."""
    model, examples = _load(teacher.model).to(device).eval(), pictures.examples
    columns, rows = (side // model.config.patch_size for side in teacher.size)
    keys = in_order(len(examples.samples), examples.views or 1, BATCH_SIZE)
    for batch in tqdm(batches(pictures, keys, device), 'teacher', len(keys), disable=quiet):
        with torch.no_grad(), mixed_precision(device):
            tokens = model(batch['pixels']).last_hidden_state
        yield tokens[:, 0], tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))


def _centred(parts: list[Tensor], *over: int) -> Tensor:
    features = torch.cat(parts)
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
