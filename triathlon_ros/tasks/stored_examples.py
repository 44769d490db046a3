"""Examples and their embedder, from the tensors of a file."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import safe_open

from triathlon_ros.tasks.examples import (
    CUES,
    LENGTH,
    PROJECTED,
    WIDTH,
    Embedder,
    EmbedderInfo,
    Examples,
    PartInfo,
    Projection,
)
from triathlon_ros.tasks.folding import Tensors, below, check_stream, decoder_of
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.tasks.task import TaskInfo

TEACHABLE = ('object', 'scene')
EMBEDDERS = Path(__file__).with_name('embedders')
METADATA_KEY = 'triathlon_embedder'


@cache
def shipped_embedder(kind: str) -> Embedder:
    return read_embedder(EMBEDDERS / f'{kind}.safetensors')


def read_embedder(path: Path) -> Embedder:
    with safe_open(path, 'numpy') as file:
        info = msgspec.json.decode(file.metadata()[METADATA_KEY], type=EmbedderInfo)
    return _embedder(info, safetensors.numpy.load_file(path))


def write_embedder(embedder: Embedder, path: Path) -> None:
    tensors = {name: np.ascontiguousarray(each) for name, each in embedder.tensors().items()}
    metadata = {METADATA_KEY: msgspec.json.encode(embedder.info).decode()}
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


def _embedder(info: EmbedderInfo, tensors: Tensors) -> Embedder:
    if info.parts.keys() != {*PROJECTED}:
        raise ValueError(f'its embedder should have the parts {" and ".join(PROJECTED)}')
    if not info.weights or any(each.keys() - {*CUES} for each in info.weights.values()):
        raise ValueError(f'its embedder should have weights, for the cues {", ".join(CUES)}')
    parts = {name: _projection(info.parts[name], below(name, tensors)) for name in PROJECTED}
    return Embedder(parts, info.weights, info.description)


def _projection(info: PartInfo, tensors: Tensors) -> Projection:
    stream = below('stream', tensors)
    check_stream(stream)
    if decoder_of(stream) or info.input.reads_depth:
        raise ValueError("its embedder's streams should read colour, and have no pyramid")
    if len({*info.input.size}) > 1 and any(turns % 2 for turns, _ in info.variants):
        raise ValueError("its embedder's input should be square, to be turned")
    for name, shape in {'center': (FEATURES,), 'axes': (WIDTH, FEATURES)}.items():
        if name not in tensors or tensors[name].shape != shape:
            raise ValueError(f"its embedder's {name} should have the shape {shape}")
    return Projection(info, stream, tensors['center'], tensors['axes'])


def examples_from(tensors: Tensors, info: TaskInfo) -> Examples | None:
    if info.examples is None:
        return None
    if info.kind not in TEACHABLE:
        raise ValueError(f'a task of kind {info.kind} has no examples')
    embedder = _embedder(info.examples.embedder, below('embedder', tensors))
    views, counts = (tensors.get(f'examples.{part}', np.zeros(0)) for part in ('views', 'counts'))
    trained = info.examples.trained_labels
    if not (
        counts.shape == (len(info.labels),)
        and counts.dtype == np.int32
        and trained <= len(counts)
        and (counts >= (np.arange(len(counts)) >= trained)).all()
        and counts.any()
    ):
        raise ValueError('examples.counts should give each label its views, and a taught one some')
    if views.shape != (shape := (int(counts.sum()), LENGTH)) or views.dtype != np.float16:
        raise ValueError(f'examples.views should be float16 of shape {shape}')
    stacks = zip(info.labels, np.split(views, np.cumsum(counts)[:-1]), strict=True)
    return Examples(embedder, {label: stack for label, stack in stacks if len(stack)})
