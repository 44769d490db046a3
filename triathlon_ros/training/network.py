"""The trainable network: adapted ResNet-18 streams under linear heads."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import check_stream
from triathlon_ros.tasks.resnet import (
    CONVS,
    FEATURES,
    NORM_TENSORS,
    PARAMETERS,
    STEM,
    Conv,
    feature_map,
)
from triathlon_ros.tasks.task import Head


class AdaptedStream(nn.Module):
    def __init__(self, backbone: Backbone, method: type[AdaptedConv]) -> None:
        super().__init__()
        self.owns_batch_norm = method.owns_batch_norm
        self.layers: dict[Conv, tuple[AdaptedConv, nn.BatchNorm2d]] = {}
        for conv in CONVS:
            wrapper = method if conv != STEM or method.adapts_stem else AdaptedConv
            norm = nn.BatchNorm2d(conv.outputs).requires_grad_(self.owns_batch_norm)
            for part in NORM_TENSORS:
                getattr(norm, part).data = torch.tensor(backbone.tensors[f'{conv.norm}.{part}'])
            base = torch.tensor(backbone.tensors[f'{conv.name}.weight'])
            self.layers[conv] = wrapper(conv, base), norm
        self.convs = nn.ModuleList(adapted for adapted, _ in self.layers.values())
        self.norms = nn.ModuleList(norm for _, norm in self.layers.values())
        self.train()

    def train(self, mode: bool = True) -> AdaptedStream:
        super().train(mode)
        self.norms.train(mode and self.owns_batch_norm)
        return self

    def forward(self, images: Tensor) -> Tensor:
        def convolve(conv: Conv, x: Tensor) -> Tensor:
            adapted, norm = self.layers[conv]
            return norm(adapted(x))

        def max_pool(x: Tensor) -> Tensor:
            return functional.max_pool2d(x, 3, 2, 1)

        images = images.contiguous(memory_format=torch.channels_last)
        return feature_map(images, convolve, torch.relu_, torch.add, max_pool).mean(dim=(2, 3))

    def overhead(self) -> float:
        """The benchmark's r: the bits that a task learns, as a share of the backbone's."""
        bits = sum(adapted.bits() for adapted, _ in self.layers.values())
        bits += sum(32 * p.numel() for p in self.norms.parameters() if p.requires_grad)
        return bits / (32 * PARAMETERS)

    def check_export(self) -> None:
        """Raise ValueError for a new method whose result couldn't be saved, before it trains."""
        if any(adapted.bits() and not adapted.edits() for adapted, _ in self.layers.values()):
            raise ValueError('it has parameters, but its edits() gives nothing')
        check_stream(self.export())

    def export(self) -> dict[str, np.ndarray]:
        tensors: dict[str, Tensor] = {}
        for conv, (adapted, norm) in self.layers.items():
            tensors |= {f'{conv.name}.{edit}': value for edit, value in adapted.edits().items()}
            if self.owns_batch_norm:
                tensors |= {f'{conv.norm}.{part}': getattr(norm, part) for part in NORM_TENSORS}
        return {name: _array(tensor) for name, tensor in tensors.items()}


class TaskNetwork(nn.Module):
    """A linear head on each stream. Their weighted sum is one head on the joined features."""

    def __init__(
        self, backbone: Backbone, method: type[AdaptedConv], streams: list[str], outputs: int
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleDict({name: AdaptedStream(backbone, method) for name in streams})
        self.heads = nn.ModuleDict({name: nn.Linear(FEATURES, outputs) for name in streams})
        for head in self.heads.values():
            head.get_parameter('weight').data *= 0.2

    def features(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: stream(batch[name]).float() for name, stream in self.streams.items()}

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: head(features[name]) for name, head in self.heads.items()}

    def export_streams(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            name: stream.export()
            for name, stream in self.streams.items()
            if isinstance(stream, AdaptedStream)
        }

    def export_head(self, shares: dict[str, float]) -> Head:
        """The head that adds up these shares of the streams' outputs."""
        weights, biases = (
            [share * self.heads[name].get_parameter(part) for name, share in shares.items()]
            for part in ('weight', 'bias')
        )
        return Head(_array(torch.cat(weights, dim=1)), _array(torch.stack(biases).sum(dim=0)))

    def flipped_share(self) -> float | None:
        """The share of mask bits that training has flipped; None without masks."""
        edits = (module.edits() for module in self.modules() if isinstance(module, AdaptedConv))
        masks = [each['mask'] for each in edits if 'mask' in each]
        bits = sum(mask.numel() for mask in masks)
        return 1 - sum(int(mask.count_nonzero()) for mask in masks) / bits if bits else None


def _array(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().cpu().numpy().copy()
    return np.packbits(array) if array.dtype == bool else array
