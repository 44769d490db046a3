"""Settings for Isaac ROS and DeepStream, whose defaults would scale the pixels wrongly."""

from __future__ import annotations

from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.task import Task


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
