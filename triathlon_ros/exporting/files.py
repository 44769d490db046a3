"""The files of an export: the models, their labels, and how to feed and read them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from triathlon_ros.atomic import replacing
from triathlon_ros.errors import BadInput
from triathlon_ros.exporting.network import int8_streams, model
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.kinds.detection import MAX_OVERLAP
from triathlon_ros.tasks.task import Task


def export(task: Task, backbone: Backbone, folder: Path, modality: str | None = None) -> list[Path]:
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
    folder.mkdir(parents=True, exist_ok=True)
    written = []

    def write(ending: str, contents: bytes) -> None:
        written.append(folder / f'{task.name}.{ending}')
        with replacing(written[-1]) as temporary:
            temporary.write_bytes(contents)

    for each in modalities:
        write(f'{each}.onnx', model(task, each, backbone, int8=False))
        if int8_streams(task, each):
            write(f'{each}.int8.onnx', model(task, each, backbone, int8=True))
        facts = json.dumps(_facts(task, each), indent=2, ensure_ascii=False)
        write(f'{each}.json', f'{facts}\n'.encode())
    # A line for each label, whatever it holds: the line's number is its index.
    lines = (' '.join(label.splitlines()) + '\n' for label in task.info.labels)
    write('labels.txt', ''.join(lines).encode())
    return written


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
        **(suppression if KINDS[info.kind].detects else {}),
        'int8_streams': int8_streams(task, modality),
    }
