"""The trainable network: adapted ResNet-18 streams under linear heads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv, convolve
from triathlon_ros.tasks.backbone import (
    BLOCKS,
    CONVS,
    FEATURES,
    NORM_TENSORS,
    PARAMETERS,
    STEM,
    Backbone,
    Conv,
    stage_maps,
)
from triathlon_ros.tasks.folding import Tensors, below, check_stream, fold
from triathlon_ros.tasks.task import Head

Batch = dict[str, Tensor]
Stages = dict[str, list[Tensor]]  # by stream


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making modules, whose first weights are random."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


class Readout(nn.Module):
    """From a stream's stages to what its heads read: here, the average of the last."""

    def forward(self, stages: list[Tensor]) -> Tensor:
        return pooled(stages)

    def export(self) -> dict[str, np.ndarray]:
        """As part of the stream."""
        return {}

    def start_from(self, stream: Tensors) -> None:
        """Load what `export` gave, if the stream has that."""


class _Stream(nn.Module):
    """ResNet-18's graph. A subclass supplies the convolutions."""

    def __init__(self, readout: Readout | None) -> None:
        super().__init__()
        self.readout = readout or Readout()

    def convolve(self, conv: Conv, x: Tensor) -> Tensor:
        raise NotImplementedError

    def activate(self, conv: Conv, x: Tensor, skip: Tensor | None) -> Tensor:
        return (self.convolve(conv, x) if skip is None else self.convolve(conv, x) + skip).relu_()

    def stages(self, images: Tensor) -> list[Tensor]:
        images = images.contiguous(memory_format=torch.channels_last)
        return stage_maps(images, self.convolve, self.activate, nn.MaxPool2d(3, 2, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.readout(self.stages(images))


def pooled(stages: list[Tensor]) -> Tensor:
    return stages[-1].mean(dim=(2, 3)).float()


class FinishedStream(_Stream):
    """A task file's stream, folded. It learns nothing."""

    def __init__(self, stream: Tensors, backbone: Backbone, readout: Readout | None = None) -> None:
        super().__init__(readout)
        self.readout.requires_grad_(False).start_from(stream)
        for conv, (weight, bias) in zip(CONVS, fold(stream, backbone).values(), strict=True):
            for part, values in (('weight', weight), ('bias', bias)):
                self.register_buffer(
                    _buffer(conv, part), torch.from_numpy(values), persistent=False
                )

    def convolve(self, conv: Conv, x: Tensor) -> Tensor:
        weight, bias = (self.get_buffer(_buffer(conv, part)) for part in ('weight', 'bias'))
        return convolve(x, weight, conv) + bias[:, None, None]


def _buffer(conv: Conv, part: str) -> str:
    return f'{conv.name}.{part}'.replace('.', '_')


class AdaptedStream(_Stream):
    """The backbone, with a method's trainable wrapper around each convolution."""

    def __init__(
        self, backbone: Backbone, method: type[AdaptedConv], readout: Readout | None = None
    ) -> None:
        super().__init__(readout)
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

    def convolve(self, conv: Conv, x: Tensor) -> Tensor:
        adapted, norm = self.layers[conv]
        return norm(adapted(x))

    def freeze(self, stages: int) -> AdaptedStream:
        """The first `stages`, and with them the stem, learn only BatchNorm's statistics."""
        frozen = CONVS[: CONVS.index(BLOCKS[2 * stages].first)] if stages else ()
        for module in (module for conv in frozen for module in self.layers[conv]):
            module.requires_grad_(False)
        return self

    def start_from(self, stream: Tensors) -> None:
        """Load what `export` gave."""
        self.readout.start_from(stream)
        for conv, (adapted, norm) in self.layers.items():
            edits = {name: torch.tensor(edit) for name, edit in below(conv.name, stream).items()}
            if 'mask' in edits:
                edits['mask'] = torch.tensor(np.unpackbits(edits['mask'])).view(conv.shape) > 0
            adapted.start_from(edits)
            for part, values in below(conv.norm, stream).items():
                getattr(norm, part).data = torch.tensor(values)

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
        return {name: _array(tensor) for name, tensor in tensors.items()} | self.readout.export()


class TaskNetwork(nn.Module):
    """A linear head on each stream. Their weighted sum is one head on the joined features."""

    def __init__(
        self, streams: Mapping[str, _Stream], outputs: int, features: int = FEATURES
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleDict(streams)
        self.heads = nn.ModuleDict({name: nn.Linear(features, outputs) for name in streams})
        self.adapted = {name: s for name, s in streams.items() if isinstance(s, AdaptedStream)}
        self._streams = streams
        for head in self.heads.values():
            head.get_parameter('weight').data *= 0.2

    def stages(self, batch: Batch) -> Stages:
        return {name: stream.stages(batch[name]) for name, stream in self._streams.items()}

    def features(self, stages: Stages) -> dict[str, Tensor]:
        return {name: self._streams[name].readout(maps) for name, maps in stages.items()}

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: head(features[name]) for name, head in self.heads.items()}

    def load_head(self, stream: str, weight: np.ndarray, bias: np.ndarray) -> None:
        self.heads[stream].load_state_dict(
            {'weight': torch.tensor(weight), 'bias': torch.tensor(bias)}
        )

    def export_streams(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: stream.export() for name, stream in self.adapted.items()}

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


def mixed(outputs: dict[str, Tensor], shares: dict[str, float]) -> Tensor:
    """Late fusion: the weighted sum of the streams' outputs."""
    return torch.stack([share * outputs[name] for name, share in shares.items()]).sum(dim=0)


def plain_shares(outputs: dict[str, Tensor], fusion: str) -> dict[str, float]:
    """One head on joined features gives the sum. Streams with a loss each are averaged."""
    return dict.fromkeys(outputs, 1.0 if fusion == 'joint' else 1 / len(outputs))


def mixed_precision(device: torch.device) -> torch.autocast:
    """Where the hardware makes it faster."""
    if device.type == 'cuda':
        return torch.autocast('cuda', torch.float16)
    # Without its own instructions, bfloat16 is many times slower. CPUs with AMX have these too.
    is_native = getattr(torch.cpu, '_is_avx512_bf16_supported', lambda: False)  # Since torch 2.5.
    return torch.autocast('cpu', torch.bfloat16, enabled=is_native())
