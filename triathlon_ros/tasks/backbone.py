"""The ImageNet ResNet-18 that every task shares: its shape and its weights."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from triathlon_ros.errors import BadInput

FEATURES = 512
STAGES = ((64, 4), (128, 8), (256, 16), (512, 32))  # channels and stride
NORM_EPSILON = 1e-5
NORM_TENSORS = ('weight', 'bias', 'running_mean', 'running_var')


@dataclass(frozen=True)
class Conv:
    name: str
    norm: str
    inputs: int
    outputs: int
    kernel: int
    stride: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.outputs, self.inputs, self.kernel, self.kernel

    @property
    def padding(self) -> int:
        return self.kernel // 2


@dataclass(frozen=True)
class Block:
    first: Conv
    second: Conv
    shortcut: Conv | None


def _block(name: str, inputs: int, outputs: int) -> Block:
    stride = outputs // inputs
    shortcut = Conv(f'{name}.downsample.0', f'{name}.downsample.1', inputs, outputs, 1, stride)
    return Block(
        Conv(f'{name}.conv1', f'{name}.bn1', inputs, outputs, 3, stride),
        Conv(f'{name}.conv2', f'{name}.bn2', outputs, outputs, 3, 1),
        shortcut if stride > 1 else None,
    )


STEM = Conv('conv1', 'bn1', 3, 64, 7, 2)
BLOCKS = tuple(
    _block(f'layer{stage}.{index}', outputs if index else inputs, outputs)
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1)
    for index in range(2)
)
CONVS = (STEM, *(c for b in BLOCKS for c in (b.first, b.second, b.shortcut) if c))
BODY = CONVS[1:]
BODY_CHANNELS = sum(conv.outputs for conv in BODY)
PARAMETERS = sum(math.prod(conv.shape) + 2 * conv.outputs for conv in CONVS)

T = TypeVar('T')


def stage_maps(
    image: T,
    convolve: Callable[[Conv, T], T],
    activate: Callable[[Conv, T, T | None], T],
    max_pool: Callable[[T], T],
) -> list[T]:
    """The output of each of the four stages, in the caller's own operations.

    `activate` convolves, adds its third argument if there is one, and applies ReLU. Engines have
    single kernels for that.
    """
    return body_maps(max_pool(activate(STEM, image, None)), convolve, activate)


def body_maps(
    x: T, convolve: Callable[[Conv, T], T], activate: Callable[[Conv, T, T | None], T]
) -> list[T]:
    """`stage_maps`, from the stem's pooled output."""
    maps = []
    for block in BLOCKS:
        inner = activate(block.first, x, None)
        x = activate(block.second, inner, convolve(block.shortcut, x) if block.shortcut else x)
        maps.append(x)
    return maps[1::2]


def sum_name(conv: Conv) -> str:
    """Of the activation at the end of the block whose second convolution this is."""
    return conv.name.rpartition('.')[0]


# Every activation that int8 rounds. A convolution's is after its ReLU, if one follows at once.
ACTIVATIONS = (*(conv.name for conv in CONVS), *(sum_name(block.second) for block in BLOCKS))


REPOSITORY = 'timm/resnet18.tv_in1k'
REVISION = 'bbd144b3e5565108aad885f145491d11bc6ce807'
FILENAME = 'model.safetensors'
SHA256 = '694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81'
PATH_VARIABLE = 'TRIATHLON_BACKBONE'


@dataclass(frozen=True)
class BackboneId:
    name: str
    sha256: str

    def __str__(self) -> str:
        return f'{self.name} (SHA-256 {self.sha256[:12]})'


@dataclass(frozen=True, eq=False)
class Backbone:
    id: BackboneId
    tensors: dict[str, np.ndarray]


def load_backbone(path: str | Path | None = None) -> Backbone:
    """From `path`, else from $TRIATHLON_BACKBONE, else the default, which is fetched once."""
    file = Path(path or os.environ.get(PATH_VARIABLE) or _fetch_default()).expanduser()
    try:
        data = file.read_bytes()
        tensors = safetensors.numpy.load(data)
    except (OSError, SafetensorError) as error:
        raise BadInput(f"the backbone {file} can't be read: {error}") from None
    for conv in CONVS:
        shapes: dict[str, tuple[int, ...]] = {f'{conv.name}.weight': conv.shape}
        shapes |= {f'{conv.norm}.{part}': (conv.outputs,) for part in NORM_TENSORS}
        for name, shape in shapes.items():
            if name not in tensors or tensors[name].shape != shape:
                raise BadInput(f'the backbone {file} is no ResNet-18: it lacks {name} {shape}')
    for tensor in tensors.values():
        tensor.flags.writeable = False
    sha256 = hashlib.sha256(data).hexdigest()
    return Backbone(BackboneId(REPOSITORY if sha256 == SHA256 else file.name, sha256), tensors)


def _fetch_default() -> str:
    from huggingface_hub.constants import HF_HUB_CACHE

    # The client's own lookup would load its HTTP libraries, which stay in a robot's memory.
    folder = f'models--{REPOSITORY.replace("/", "--")}'
    if (cached := Path(HF_HUB_CACHE, folder, 'snapshots', REVISION, FILENAME)).is_file():
        return str(cached)
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(REPOSITORY, FILENAME, revision=REVISION)
    except Exception as error:  # The client raises its HTTP library's errors too.
        raise BadInput(
            f'the backbone is not cached, and fetching it failed ({error}). Copy '
            f'https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILENAME} '
            f'to this machine and set {PATH_VARIABLE} to its path'
        ) from None
