"""Write a task's network as standard ONNX, for TensorRT and other runtimes."""

from __future__ import annotations

import argparse
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.inference.export import export
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import read_task


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task(parser)
    parser.add_argument('--out', type=Path, required=True, metavar='FOLDER')
    parser.add_argument('--force', action='store_true', help='replace files that exist')
    options.add_modality(parser, "the task's own, and the one that it answers from without depth")
    options.add_backbone(parser)


def run(args: argparse.Namespace) -> None:
    task, backbone = read_task(find_task(args.task)), load_backbone(args.backbone)
    written = export(task, backbone, args.out.expanduser(), args.modality, args.force)
    print(*written, sep='\n')
    if not any(path.name.endswith('.int8.onnx') for path in written):
        print(f"There is no int8 model: the task '{task.name}' runs in floats.")
    if not any(path.name.endswith('.isaac.txt') for path in written):
        print('There are no settings for Isaac ROS or DeepStream: they feed one colour image.')
    print(
        'These hold the network alone. The checks of picture and depth, and whatever is fitted to '
        'depth, stay with the node.'
    )
