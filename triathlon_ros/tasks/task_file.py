"""Read and write NAME.safetensors. docs/task-file.md describes the format."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from triathlon_ros.errors import BadTaskFile
from triathlon_ros.files import replacing
from triathlon_ros.tasks.backbone import ACTIVATIONS, BODY_CHANNELS, FEATURES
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
from triathlon_ros.tasks.heads import head_shape, line_up
from triathlon_ros.tasks.mask_head import SCORED, STRIDE
from triathlon_ros.tasks.object_model import surfaces_from
from triathlon_ros.tasks.task import (
    FORMAT_VERSION,
    KINDS,
    MESH_KINDS,
    MODALITIES,
    TAUGHT,
    Clusters,
    Head,
    Int8Scales,
    Task,
    TaskInfo,
)

SUFFIX = '.safetensors'
MAX_BYTES = 2**30  # A thousand meshes fit.
# The formats of tasks that need nothing of a later one, so that earlier releases read them.
WITHOUT_SURFACES, WITHOUT_MASKS = 3, 4
# safetensors writes several metadata keys in a random order; one key keeps files reproducible.
METADATA_KEY = 'triathlon_task'
DAMAGE = (SafetensorError, msgspec.MsgspecError, ValueError, TypeError)


class _Envelope(msgspec.Struct):
    format_version: int
    sha256: str = ''
    info: msgspec.Raw = msgspec.Raw()


def write_task(task: Task, path: Path) -> None:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in task.tensors().items()}
    info = msgspec.json.encode(task.info)
    _assemble(task.name, info, tensors)  # Never write what could not be read.
    has_penalty = any(each.overlap_penalty for each in task.info.calibration.values())
    is_new = task.surfaces or task.examples or task.info.on_supports or has_penalty
    lacks_a_stream = 'hallucinated' in task.heads and 'hallucination' not in task.streams
    is_mixed = task.info.real_sizes or lacks_a_stream
    version = WITHOUT_MASKS if is_new or is_mixed else WITHOUT_SURFACES
    has_scans = any(each.guessed for each in task.surfaces.values())
    version = FORMAT_VERSION if task.segments or has_scans else version
    envelope = _Envelope(version, _checksum(info, tensors), msgspec.Raw(info))
    metadata = {METADATA_KEY: msgspec.json.encode(envelope).decode()}
    with replacing(path) as temporary:
        if temporary.write_bytes(safetensors.numpy.save(tensors, metadata)) > MAX_BYTES:
            raise BadTaskFile(f'{path} would be above the limit of {MAX_BYTES >> 20} MB for a task')


def read_task(path: Path) -> Task:
    """The task in `path`, named after the file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadTaskFile(f'{path} is above the limit of {MAX_BYTES >> 20} MB for a task file')
        with safe_open(path, 'numpy') as file:
            envelope = _envelope(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        info = bytes(envelope.info)
        if _checksum(info, tensors) != envelope.sha256:
            raise ValueError('its checksum does not match')
        return replace(_assemble(path.stem, info, tensors), format_version=envelope.format_version)
    except OSError as error:
        raise BadTaskFile(f"{path} can't be read: {error.strerror or error}") from None
    except DAMAGE as error:
        raise BadTaskFile(f'{path} is damaged: {error}') from None


def _envelope(path: Path, metadata: dict[str, str]) -> _Envelope:
    if METADATA_KEY not in metadata:
        raise BadTaskFile(f'{path} is not a task file; `triathlon train` and `teach` make those')
    envelope = msgspec.json.decode(metadata[METADATA_KEY], type=_Envelope)
    # Each version has only added to the one before.
    if not 1 <= envelope.format_version <= FORMAT_VERSION:
        raise BadTaskFile(
            f'{path} has format version {envelope.format_version}, and this release reads '
            f'up to version {FORMAT_VERSION}; upgrade triathlon_ros'
        )
    return envelope


def _checksum(info: bytes, tensors: Tensors) -> str:
    digest = hashlib.sha256(info)
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def _assemble(name: str, info_json: bytes, tensors: Tensors) -> Task:
    info = msgspec.json.decode(info_json, type=TaskInfo)
    if info.kind not in KINDS:
        raise ValueError(f'its kind, {info.kind!r}, is not one of {", ".join(KINDS)}')
    if info.modality not in info.calibration:
        raise ValueError(f'it has no head for its own modality, {info.modality!r}')
    for tensor_name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise ValueError(f'{tensor_name} is not finite')
    streams = {stream: below(f'stream.{stream}', tensors) for stream in info.inputs}
    for stream in streams.values():
        check_stream(stream)
    _check_kind(info, streams)
    surfaces = surfaces_from(tensors, info.labels) if info.kind in MESH_KINDS else {}
    examples = examples_from(tensors, info)
    if info.method == TAUGHT and info.examples:
        if info.examples.trained_labels or not info.calibration.keys() <= {'rgb', 'rgbd'}:
            raise ValueError('a taught task has no trained labels, and answers from rgb or rgbd')
    elif info.method == TAUGHT and (len(surfaces) < len(info.labels) or info.modality != 'rgbd'):
        raise ValueError('a taught task needs a surface for each label, and the modality rgbd')
    modalities = () if info.method == TAUGHT else info.calibration
    task = Task(name, info, streams, {}, surfaces=surfaces, examples=examples)
    if task.segments:
        _check_segmenting(task)
    trained = task.without_examples().info
    heads = {modality: _head(modality, task, tensors) for modality in modalities}
    task = replace(
        task, heads=heads, clusters=_clusters(trained, tensors), int8=_int8(info, tensors)
    )
    if strays := tensors.keys() - task.tensors().keys():
        raise ValueError(f'{min(strays)} is no part of a task')
    return task


def _check_kind(info: TaskInfo, streams: Mapping[str, Tensors]) -> None:
    if info.kind != 'detect':
        if any(map(decoder_of, streams.values())):
            raise ValueError(f'a task of kind {info.kind} has no pyramid')
        return
    if not all(map(decoder_of, streams.values())):
        raise ValueError('each stream of a task that detects needs a pyramid')
    if not line_up(info.inputs.values()):
        raise ValueError('the streams of a task that detects need one size, crop and context')
    if any(calibration.max_distance for calibration in info.calibration.values()):
        raise ValueError('a task that detects has no clusters')
    if info.on_supports and len(info.labels) > 1:
        raise ValueError('a task that finds whatever is on a support has one label')


def _check_segmenting(task: Task) -> None:
    info = task.info
    if not (info.on_supports and {*info.inputs} == {*info.calibration} == {'rgb'}):
        raise ValueError('a task that gives masks is on_supports, with the one stream and head rgb')
    if info.inputs['rgb'].reads_depth or any(side % STRIDE for side in info.inputs['rgb'].size):
        raise ValueError(f'a task that gives masks reads colour, with sides in steps of {STRIDE}')


def _head(modality: str, task: Task, tensors: Tensors) -> Head:
    info = task.without_examples().info
    if modality not in MODALITIES or not {*info.streams_of(modality)} <= info.inputs.keys():
        raise ValueError(f'it lacks the streams for the modality {modality!r}')
    parts = below(f'head.{modality}', tensors)
    outputs, features = head_shape(info.kind, len(info.labels), info.rotation_form)
    outputs, features = (1, len(SCORED)) if task.segments else (outputs, features)
    shapes = {
        'weight': (outputs, features * len(info.streams_of(modality))),
        'bias': (outputs,),
    }
    if {part: tensor.shape for part, tensor in parts.items()} != shapes:
        raise ValueError(f'the {modality} head should have the shapes {shapes}')
    return Head(**parts)


def _clusters(info: TaskInfo, tensors: Tensors) -> dict[str, Clusters]:
    if not any(calibration.max_distance for calibration in info.calibration.values()):
        return {}
    clusters = {}
    limited = {modality for modality, each in info.calibration.items() if each.max_distance}
    for stream in info.inputs:
        parts = below(f'clusters.{stream}', tensors)
        if not parts and stream == 'depth' and 'depth' not in limited:
            continue
        axes = parts['axes'].size // FEATURES if 'axes' in parts else 0
        shapes = {
            'centers': (len(info.labels), FEATURES),
            'axes': (axes, FEATURES),
            'variances': (axes + 1,),
        }
        if {part: tensor.shape for part, tensor in parts.items()} != shapes:
            raise ValueError(f"the {stream} stream's clusters should have the shapes {shapes}")
        if parts['variances'].min() <= 0:
            raise ValueError(f'clusters.{stream}.variances should be positive')
        clusters[stream] = Clusters(**parts)
    return clusters


def _int8(info: TaskInfo, tensors: Tensors) -> dict[str, Int8Scales]:
    scales, shapes = {}, {'ranges': (len(ACTIVATIONS), 2), 'drifts': (BODY_CHANNELS,)}
    for stream in info.inputs:
        parts = below(f'int8.{stream}', tensors)
        if not parts and stream not in info.int8_streams:
            continue
        if {part: tensor.shape for part, tensor in parts.items()} != shapes:
            raise ValueError(f"the {stream} stream's int8 scales should have the shapes {shapes}")
        if parts['ranges'][:, 0].max() > 0 or parts['ranges'][:, 1].min() <= 0:
            raise ValueError(f'int8.{stream}.ranges should each hold zero')
        scales[stream] = Int8Scales(**parts)
    return scales


# Examples and their embedder, from the tensors of a file.

TEACHABLE = ('object', 'scene')
EMBEDDERS = Path(__file__).with_name('embedders')
EMBEDDER_KEY = 'triathlon_embedder'


@cache
def shipped_embedder(kind: str) -> Embedder:
    return read_embedder(EMBEDDERS / f'{kind}.safetensors')


def read_embedder(path: Path) -> Embedder:
    with safe_open(path, 'numpy') as file:
        info = msgspec.json.decode(file.metadata()[EMBEDDER_KEY], type=EmbedderInfo)
    return _embedder(info, safetensors.numpy.load_file(path))


def write_embedder(embedder: Embedder, path: Path) -> None:
    tensors = {name: np.ascontiguousarray(each) for name, each in embedder.tensors().items()}
    metadata = {EMBEDDER_KEY: msgspec.json.encode(embedder.info).decode()}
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
