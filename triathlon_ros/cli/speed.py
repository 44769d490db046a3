"""Measure this machine: our passes and services, in turns with dedicated networks."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from functools import partial
from pathlib import Path

from tools.speed.report import Figure, machine
from triathlon_ros.cli import options
from triathlon_ros.errors import BadInput
from triathlon_ros.inference.devices import resolve_device
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.toolbox import Toolbox

FINDING = ('tabletop', 'tabletop-node', 'search', 'search-node')
TRACKING = ('tracking', 'tracking-node')
SECTIONS = (
    'passes',
    'tasks',
    'detection',
    'pose',
    *FINDING,
    *TRACKING,
    'node',
    'interfaces',
    'commands',
    'teaching',
    'training',
)
# What some sections need: those sections, the modules, and how to get them.
NEEDS = [
    (
        ('node', 'interfaces', 'tabletop-node', 'search-node', 'tracking-node', 'teaching'),
        ('rclpy', 'triathlon_ros.srv'),
        'ROS 2, and the built package sourced',
    ),
    (
        ('pose', *FINDING, *TRACKING, 'interfaces', 'teaching'),
        ('embreex',),
        'embreex, from the extra [speed], to render its scenes',
    ),
]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        '--only',
        nargs='+',
        type=str.lower,
        choices=SECTIONS,
        metavar='SECTION',
        help=', '.join(SECTIONS),
    )
    add('--turns', type=options.between(int, 1, 1000), default=10, help='default: 10')
    add(
        '--data',
        type=Path,
        metavar='FOLDER',
        help='for tabletop and search: meshes, or a BOP data set (default: 21 generated meshes)',
    )
    options.add_json(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    device, sections = resolve_device(args.device), list(dict.fromkeys(args.only or SECTIONS))
    for needy, modules, need in NEEDS:
        is_met = all(map(importlib.util.find_spec, modules))
        for section in [each for each in sections if each in needy and not is_met]:
            if args.only:
                raise BadInput(f'the section {section} needs {need}')
            print(f'the section {section} is left out: it needs {need}', file=sys.stderr)
            sections.remove(section)
    facts = {'machine': machine(device), 'turns': args.turns}
    if not args.json:
        print(facts['machine'], flush=True)
    for section in sections:
        print(f'{section}:', file=sys.stderr if args.json else sys.stdout, flush=True)
        figures = _measure(section, args, device)
        facts[section] = [figure.facts() for figure in figures]
        if not args.json:
            width = max(len(figure.name) for figure in figures)
            print(*(figure.line(width) for figure in figures), sep='\n', flush=True)
    if args.json:
        print(json.dumps(facts))


def _measure(section: str, args: argparse.Namespace, device: str) -> list[Figure]:
    import torch

    from tools.speed import cpu_passes, cuda_passes, many_tasks, training_step
    from triathlon_ros.inference.onnx_engine import thread_count

    # The peers get as many threads as we take, whatever the environment says.
    torch.set_num_threads(thread_count())
    if section == 'passes':
        passes = cuda_passes if device == 'cuda' else cpu_passes
        return passes.measure(load_backbone(args.backbone), args.turns)
    if section == 'tasks':
        toolbox = Toolbox(device=device, backbone=args.backbone)
        figures = cpu_passes.alternating(toolbox, args.turns)
        figures += cpu_passes.own_beside_shipped(toolbox, args.turns)
        return figures + (many_tasks.measure(args.backbone) if device == 'cpu' else [])
    if section == 'detection':
        return cpu_passes.detecting(Toolbox('detect', device, args.backbone), args.turns)
    if section == 'pose':
        from tools.speed import poses

        return poses.measure(args.backbone, device, args.turns)
    if section == 'teaching':
        from tools.speed import teaching

        return teaching.measure(args.backbone, device, args.turns)
    if section == 'interfaces':
        from tools.speed.node import interfaces

        return interfaces.measure(args.backbone, device, max(args.turns // 3, 1))
    if section == 'commands':
        from tools.speed import commands

        return commands.measure(args.backbone, device)
    if section == 'tracking':
        from tools.speed import tracking

        return tracking.measure(args.backbone, device)
    if section == 'tracking-node':
        from tools.speed.node import tracked

        return tracked.measure(args.backbone, device, seconds=args.turns)
    if section in FINDING:
        return _finding(section, args, device)
    if section == 'training':
        return training_step.measure(load_backbone(args.backbone), args.turns, device)
    from tools.speed.node import served

    return served.measure(args.backbone, device, args.turns)


def _finding(section: str, args: argparse.Namespace, device: str) -> list[Figure]:
    from tools.speed import finding

    start = partial(finding.started, args.backbone, device)
    if section.endswith('-node'):
        from tools.speed.node import finder

        start = partial(finder.started, args.backbone, device)
    if section.startswith('tabletop'):
        return finding.tabletop(start, args.data, args.turns)
    return finding.search(start, args.data, args.backbone, args.turns)
