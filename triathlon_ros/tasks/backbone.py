"""The ImageNet weights that every task shares."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.resnet import CONVS, NORM_TENSORS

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
