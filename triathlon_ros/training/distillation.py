"""Have the streams imitate a stronger network's features. The teacher is never shipped."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.training.batches import batches, in_order
from triathlon_ros.training.examples import Examples, Key
from triathlon_ros.training.network import pooled
from triathlon_ros.training.precision import mixed_precision
from triathlon_ros.training.recipe import Teacher
from triathlon_ros.training.step import Step

BATCH_SIZE = 16


@dataclass(frozen=True)
class _TeacherPictures:
    examples: Examples
    spec: InputSpec

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        view = self.examples.view(key)
        return {'pixels': self.spec.prepare(view.frame, view.box)}


def embed_views(
    teacher: Teacher, examples: Examples, color: InputSpec, device: torch.device, quiet: bool
) -> Tensor:
    """The teacher's features, views x samples x features, centred on their mean."""
    model = _load(teacher.model).to(device).eval()
    pictures = _TeacherPictures(examples, replace(color, size=teacher.size))
    keys = in_order(len(examples.samples), examples.views or 1, BATCH_SIZE)
    parts = []
    with torch.no_grad(), mixed_precision(device):
        for batch in tqdm(batches(pictures, keys, device), 'teacher', len(keys), disable=quiet):
            tokens = model(batch['pixels']).last_hidden_state
            parts.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).half().cpu())
    features = torch.cat(parts)
    return (features - features.mean(dim=0)).view(-1, len(examples.samples), features.shape[1])


def _load(name: str) -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        return transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        raise BadInput(
            f"the teacher {name} can't be loaded ({error}); "
            'to train without one, use a recipe with `teacher: null`'
        ) from None


class Distillation(nn.Module):
    def __init__(self, targets: Tensor, streams: list[str], weight: float) -> None:
        super().__init__()
        self.targets, self.weight = targets, weight
        self.projections = nn.ModuleDict(
            {name: nn.Linear(FEATURES, targets.shape[-1]) for name in streams}
        )

    def forward(self, step: Step) -> Tensor:
        epoch, indices = step.epoch, step.batch['index']
        views, samples, _ = self.targets.shape
        is_own = indices < samples
        targets = self.targets[epoch % views, indices.clamp(max=samples - 1).cpu()]
        targets = targets.to(indices.device, torch.float32)
        distances = [
            1 - functional.cosine_similarity(projection(pooled(step.stages[name])), targets)
            for name, projection in self.projections.items()
        ]
        return self.weight * (torch.stack(distances) * is_own).mean(dim=1).sum()
