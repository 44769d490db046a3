"""The files of an export: the models, their labels, and how to feed and read them."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from triathlon_ros.atomic import replacing
from triathlon_ros.errors import BadInput
from triathlon_ros.exporting import nvidia
from triathlon_ros.exporting.network import int8_streams, model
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
            f'{each}.isaac.txt': nvidia.isaac_arguments(task, each),
            **nvidia.deepstream_files(task, each),
        }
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
