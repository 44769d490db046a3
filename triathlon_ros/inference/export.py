"""The files of an export: the models, their labels, and how to feed and read them."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from triathlon_ros.errors import BadInput
from triathlon_ros.files import replacing
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.inference.export_graph import int8_streams, model
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.heads import MAX_OVERLAP
from triathlon_ros.tasks.task import Task


def export(
    task: Task, backbone: Backbone, folder: Path, modality: str | None = None, force: bool = False
) -> list[Path]:
    """Gives the files that it wrote. Without a modality, every one that serving uses by default."""
    task.check_backbone(backbone)
    if not task.heads:
        raise BadInput(
            f"the task '{task.name}' was taught, and has no network of its own to export; "
            '`triathlon train` makes one from the same data'
        )
    if task.examples:
        raise BadInput(
            f"the task '{task.name}' has taught views, which can't be exported; export the task "
            'that they were added to, or train one on them'
        )
    usual = [each for each in (task.info.modality, 'hallucinated') if each in task.heads]
    modalities = [task.checked_modality(modality)] if modality else usual
    # By their endings. A model is made only when it is written, and None is a file that must go.
    files: dict[str, str | Callable[[], bytes] | None] = {}
    for each in modalities:
        make = partial(model, task, each, backbone)
        files |= {
            f'{each}.onnx': partial(make, int8=False),
            f'{each}.int8.onnx': partial(make, int8=True) if int8_streams(task, each) else None,
            f'{each}.json': json.dumps(_facts(task, each), indent=2, ensure_ascii=False) + '\n',
            f'{each}.isaac.txt': isaac_arguments(task, each),
            **deepstream_files(task, each),
        }
    if task.segments:
        make = partial(model, task, 'rgb', backbone, relief=True)
        files['rgbd.onnx'] = partial(make, int8=False)
        files['rgbd.int8.onnx'] = partial(make, int8=True) if int8_streams(task, 'rgb') else None
    # A line for each label, whatever it holds: the line's number is its index.
    files['labels.txt'] = ''.join(' '.join(each.splitlines()) + '\n' for each in task.info.labels)
    return _write({folder / f'{task.name}.{end}': each for end, each in files.items()}, force)


def _write(files: dict[Path, str | Callable[[], bytes] | None], force: bool) -> list[Path]:
    """All or none, so that a full disk leaves no new model beside old labels."""
    for path, contents in files.items():
        # The modalities share their labels, so one may be added to a folder.
        is_same = (
            isinstance(contents, str) and path.is_file() and path.read_bytes() == contents.encode()
        )
        if path.is_dir() or (path.exists() and not (force or is_same)):
            raise BadInput(
                f'{path} exists; choose another folder, or pass --force to replace files'
            )
    written = {path: contents for path, contents in files.items() if contents}
    with ExitStack() as stack:
        for path, contents in written.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = stack.enter_context(replacing(path))
            temporary.write_bytes(contents() if callable(contents) else contents.encode())
    for path in files.keys() - written.keys():
        path.unlink(missing_ok=True)
    return list(written)


def _facts(task: Task, modality: str) -> dict[str, Any]:
    info, inputs = task.info, {}
    for name in task.info.streams_of(modality):
        spec = info.inputs[name]
        inputs[name] = {key: getattr(spec, key) for key in ('size', 'encoding', 'crop', 'context')}
    calibration = info.calibration[modality]
    penalty = calibration.overlap_penalty / calibration.temperature
    suppression = {'max_overlap': MAX_OVERLAP, 'overlap_penalty': penalty}
    return {
        'task': task.name,
        'kind': info.kind,
        'modality': modality,
        'description': info.description,
        'labels': info.labels,
        'inputs': inputs,
        'pixels': 'float32, batch x 3 x height x width, from 0 to 1; colour is RGB',
        'min_score': task.least_score(modality),
        **(suppression if info.kind == 'detect' else {}),
        'int8_streams': int8_streams(task, modality),
    }


# Settings for Isaac ROS and DeepStream, whose defaults would scale the pixels wrongly.


def isaac_arguments(task: Task, modality: str) -> str | None:
    """For the launch files of both its image encoder and its TensorRT node."""
    if not (spec := _only_picture(task, modality)):
        return None
    more = {'detect': ',boxes', 'pose': ',rotations,orientation_errors'}
    outputs = f'[scores{more.get(task.info.kind, "")}]'
    arguments = {
        'network_image_width': spec.size[0],
        'network_image_height': spec.size[1],
        'image_mean': '[0.0,0.0,0.0]',
        'image_stddev': '[1.0,1.0,1.0]',
        'keep_aspect_ratio': spec.crop != 'stretch',
        # The encoder's name for it, before release 4.5 and since.
        'final_tensor_name': 'input_tensor',
        'tensor_name': 'input_tensor',
        'input_tensor_names': '[input_tensor]',
        'input_binding_names': f'[{task.info.streams_of(modality)[0]}]',
        'output_tensor_names': outputs,
        'output_binding_names': outputs,
    }
    return ''.join(f'{name}:={value}\n' for name, value in arguments.items())


def deepstream_files(task: Task, modality: str) -> dict[str, str | None]:
    """By their endings. Without a parser of its own, nvinfer takes every output for scores."""
    config, labels = f'{modality}.nvinfer.txt', f'{modality}.nvinfer-labels.txt'
    spec = _only_picture(task, modality)
    if not spec or task.info.kind not in ('scene', 'object'):
        return dict.fromkeys((config, labels))
    properties = {
        'gie-unique-id': 2,
        'onnx-file': f'{task.name}.{modality}.onnx',
        'labelfile-path': f'{task.name}.{labels}',
        'network-type': 1,  # a classifier
        'process-mode': 1 if task.info.kind == 'scene' else 2,  # on frames, or a detector's boxes
        'batch-size': 1,
        'model-color-format': 0,  # RGB
        'net-scale-factor': 1 / 255,
        'maintain-aspect-ratio': int(spec.crop != 'stretch'),
        'symmetric-padding': 1,
        'classifier-threshold': task.least_score(modality),
    }
    names = (' '.join(label.splitlines()).replace(';', ',') for label in task.info.labels)
    return {
        config: '[property]\n' + ''.join(f'{key}={value}\n' for key, value in properties.items()),
        labels: ';'.join(names) + '\n',
    }


def _only_picture(task: Task, modality: str) -> InputSpec | None:
    """Both feed a model one colour image, and neither has our encodings of depth."""
    spec, *others = (task.info.inputs[name] for name in task.info.streams_of(modality))
    return None if others or spec.reads_depth else spec
