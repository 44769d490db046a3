"""The losses that have the streams imitate a teacher."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.recipe import Teacher
from triathlon_ros.training.step import Step
from triathlon_ros.training.teacher import TeacherNetwork

# The inverse strength of the penalty on the teacher's classifier, for features of length 1.
PROBE_FREEDOM = 10


class Distillation(nn.Module):
    """With a `teacher`, it sees each step's pictures. Without, `embedded` has every view."""

    embedded: Tensor
    mean: Tensor
    probe: Tensor

    def __init__(
        self,
        settings: Teacher,
        teacher: TeacherNetwork | None,
        embedded: Tensor,
        examples: Examples,
        streams: list[str],
    ) -> None:
        super().__init__()
        self.settings, self.teacher = settings, teacher
        mean, width = embedded.float().mean(dim=(0, 1)), embedded.shape[-1]
        self.register_buffer('embedded', embedded, persistent=False)
        self.register_buffer('mean', mean, persistent=False)
        if settings.label_weight:
            labels = torch.tensor([examples.labels.index(s.label) for s in examples.samples])
            self.register_buffer('probe', _fit_probe(embedded - mean, labels, len(examples.labels)))
        self.projections = nn.ModuleDict({name: nn.Linear(FEATURES, width) for name in streams})
        mapped = streams if teacher and settings.map_weight else []
        self.map_projections = nn.ModuleDict(
            {n: nn.Conv2d(FEATURES, width // 2, 1) for n in mapped}
        )

    def forward(self, step: Step) -> Tensor:
        views, samples, _ = self.embedded.shape
        indices, settings = step.batch['index'], self.settings
        if self.teacher:
            whole, patches = self.teacher.look(step.batch['rgb'])
        else:
            whole = step.blend.of(self.embedded[step.epoch % views, indices.clamp(max=samples - 1)])
        whole = whole - self.mean

        losses = []
        for name, projection in self.projections.items():
            losses.append(settings.weight * _unlike(projection(step.features[name]), whole))
            if settings.label_weight:
                beliefs = _probe_logits(self.probe, whole).softmax(dim=1)
                logits = step.outputs[name][:, : beliefs.shape[1]]
                surprise = functional.cross_entropy(logits, beliefs, reduction='none')
                losses.append(settings.label_weight * surprise)
        for name, projection in self.map_projections.items():
            own = projection(step.stages[name][-1].float())
            wanted = functional.adaptive_avg_pool2d(patches, own.shape[2:])
            wanted = wanted - self.mean[-own.shape[1] :, None, None]
            losses.append(settings.map_weight * _unlike(own, wanted).mean(dim=(1, 2)))
        # The teacher knows nothing of "none of them".
        return (torch.stack(losses).sum(dim=0) * step.blend.of((indices < samples).float())).mean()


def _unlike(features: Tensor, wanted: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(features, wanted)


def _probe_logits(probe: Tensor, features: Tensor) -> Tensor:
    return functional.normalize(features, dim=-1) @ probe[:-1] + probe[-1]


def _fit_probe(features: Tensor, labels: Tensor, label_count: int) -> Tensor:
    """Logistic regression on views x samples x features. Its last row is the bias."""
    probe = torch.zeros(features.shape[-1] + 1, label_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([probe], max_iter=60, line_search_fn='strong_wolfe')

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = _probe_logits(probe, features.flatten(0, 1))
        penalty = probe[:-1].square().sum() / (2 * PROBE_FREEDOM * len(labels))
        value = functional.cross_entropy(logits, labels.repeat(len(features))) + penalty
        value.backward()
        return value

    optimizer.step(loss)
    return probe.detach()
