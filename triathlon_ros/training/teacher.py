"""A vision transformer whose features the streams learn to predict. It is never shipped."""

from __future__ import annotations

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
from triathlon_ros.training.recipe import Teacher

BATCH_SIZE = 16
# For a teacher that watches every step, these views only fit its mean and its classifier.
SURVEY_VIEWS = 2000


@dataclass(frozen=True)
class _Pictures:
    examples: Examples
    spec: InputSpec

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        view = self.examples.view(key)
        return {'pixels': self.spec.prepare(view.frame, view.box)}


class TeacherNetwork:
    def __init__(self, settings: Teacher, device: torch.device) -> None:
        self._settings, self._device = settings, device
        self._model = _load(settings.model).to(device).eval()

    @torch.no_grad()
    def look(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The features of each whole picture, and a map of its patches' features."""
        width, height = self._settings.size
        if pictures.shape[2:] != (height, width):
            pictures = functional.interpolate(pictures, (height, width), mode='bilinear')
        with mixed_precision(self._device):
            tokens = self._model(pictures).last_hidden_state.float()
        patch = self._model.config.patch_size
        rows, columns = height // patch, width // patch
        patches = tokens[:, -rows * columns :]
        whole = torch.cat([tokens[:, 0], patches.mean(dim=1)], dim=1)
        return whole, patches.mT.unflatten(2, (rows, columns))

    def embed(self, examples: Examples, color: InputSpec, quiet: bool) -> Tensor:
        """Whole pictures' features: views x samples x features."""
        samples = len(examples.samples)
        views = examples.views or min(max(SURVEY_VIEWS // samples, 1), 4)
        keys = in_order(samples, views, BATCH_SIZE)
        loader = batches(
            _Pictures(examples, replace(color, size=self._settings.size)), keys, self._device
        )
        progress = tqdm(loader, 'teacher', len(keys), disable=quiet)
        parts = [self.look(batch['pixels'])[0].half().cpu() for batch in progress]
        return torch.cat(parts).unflatten(0, (views, samples))


def _load(name: str) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        return transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        raise BadInput(
            f"the teacher {name} can't be loaded ({error}); "
            'to train without one, use a recipe with `teacher: null`'
        ) from None
