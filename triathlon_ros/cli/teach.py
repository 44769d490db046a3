"""Teach in seconds, with no training: a running node a label, or a file from views or meshes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triathlon_ros.cli import options, teach_live, teach_scan
from triathlon_ros.datasets import meshes, read_dataset
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.evaluation.scores import percent
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import MESH_KINDS, Task
from triathlon_ros.tasks.task_file import TEACHABLE, read_task, write_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.teach_views import Checked, look_alikes, taught_from

# Bytes of meshes that stay in memory. A scan's texture alone may take 50 MB.
MESH_MEMORY = 500 * 2**20
PAIRS_SHOWN = 5  # of labels that look alike


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        'source',
        nargs='?',
        type=Path,
        metavar='SOURCE',
        help=f'data in any layout; for a pose, an {meshes.FORMATS} file, or a folder of them',
    )
    start = parser.add_mutually_exclusive_group().add_argument
    start('--kind', type=str.lower, choices=('object', 'scene', 'pose'))
    start('--from', dest='trained', metavar='TASK', help='a task to add them to; its file stays')
    options.add_task_out(parser, required=False)
    add(
        '--views',
        type=options.between(int, 1, 500),
        help='to take of a label (default: all; with --label, 1; of a scan, 12, or 24 from files)',
    )
    add('--description', default='', help='a sentence for the file: where the data is from')
    options.add_mesh_unit(parser)
    options.add_backbone(parser)
    teach_scan.configure(parser)
    teach_live.configure(parser)


def run(args: argparse.Namespace) -> None:
    if teach_live.is_requested(args):
        teach_live.run(args)
        return
    out = options.task_out(args)
    if not args.source.exists():
        raise BadData(f'{args.source} does not exist')
    start = read_task(find_task(args.trained)) if args.trained else None
    kind = start.info.kind if start else args.kind
    is_scan = args.label is not None or (kind == 'pose' and teach_scan.holds_scans(args.source))
    if (is_scan or args.ply) and kind != 'pose':
        raise BadInput('only a task of kind pose takes a scan, or has points for --ply')
    if is_scan:
        _teach_scans(args, start, out)
    elif kind in TEACHABLE:
        _teach_views(args, start, out)
    elif kind in MESH_KINDS:
        _teach_meshes(args, start, out)
    else:
        raise BadInput(f"'{args.trained}' is of kind {kind}, and has no use for meshes or views")


def _teach_scans(args: argparse.Namespace, start: Task | None, out: Path) -> None:
    if start and not start.is_taught:
        raise BadInput(f"the pose task '{start.name}' was trained, and takes no scans")
    if args.views and args.label is None:
        raise BadInput('--views is for frames; a scan in a teach folder keeps all of its views')
    task = (teach_scan.from_teach_folder if args.label is None else teach_scan.from_frames)(
        args, start
    )
    description = args.description or task.info.description
    wrote = _write(replace(task, info=replace(task.info, description=description)), out)
    labels = task.info.labels[len(start.info.labels) if start else 0 :]
    for label in labels:
        model, symmetry = task.surfaces[label], _described(task.info.symmetries.get(label))
        size = ' x '.join(f'{1000 * side:.0f}' for side in model.bounds[1])
        share = model.seen / len(model.points)
        print(f'{label}: {size} mm; {share:.0%} of it was seen; {symmetry}', file=sys.stderr)
    print(f'{wrote}: {_counted(len(task.surfaces), "label")}')
    if args.ply:
        teach_scan.write_points(task, labels, args.ply, args.force)


def _teach_meshes(args: argparse.Namespace, start: Task | None, out: Path) -> None:
    from triathlon_ros.training.teach_meshes import taught_task, with_meshes

    if args.views:
        raise BadInput('--views is not for meshes, which show every side')
    # A BOP data set keeps its meshes in a folder of their own.
    source = next(filter(meshes.matches, (args.source, args.source / 'models')), None)
    if source is None:
        raise BadData(
            f'{args.source} has no mesh; give an {meshes.FORMATS} file, or a folder; '
            'to scan a thing in from frames, give --label; of a teach folder, give one task in it'
        )
    dataset = meshes.read_models(source, args.mesh_unit, MESH_MEMORY)
    if start:
        task = with_meshes(start, dataset, args.description)
    else:
        task = taught_task(dataset, load_backbone(args.backbone).id, args.description)
    wrote = _write(task, out)

    labels = sorted(dataset.models.keys() & task.surfaces.keys())
    for label in labels:
        model = dataset.models[label]
        colors = 'in its own colours' if model.is_painted else 'bare, so in any colour'
        symmetry = _described(task.info.symmetries.get(label))
        declared = ', as declared' * (label in dataset.symmetries)
        print(f'{label}: {meshes.measures(model)}; {colors}; {symmetry}{declared}', file=sys.stderr)
        if start and label in start.surfaces:
            print(f"{label}: replaces the mesh that '{start.name}' had", file=sys.stderr)
    for note in dataset.notes():
        print(note, file=sys.stderr)
    count = len(task.surfaces)
    print(f'{wrote}: {count} mesh{"es" * (count > 1)}')
    if args.ply:
        teach_scan.write_points(task, labels, args.ply, args.force)


def _described(symmetry: Symmetry | None) -> str:
    if symmetry is None or symmetry == Symmetry():
        return 'no symmetry'
    if symmetry.is_any_turn:
        return 'the same from every side'
    if symmetry.axes:
        return 'symmetric about an axis' + ' and end for end' * bool(symmetry.turns)
    return f'the same in {len(symmetry.turns) + 1} poses'


def _teach_views(args: argparse.Namespace, start: Task | None, out: Path) -> None:
    if args.mesh_unit:
        raise BadInput('--mesh-unit is for meshes, which teach a task of kind pose')
    kind = start.info.kind if start else args.kind
    dataset = read_dataset(args.source, kind)
    toolbox = Toolbox([], 'cpu', args.backbone)
    task = start or toolbox.blank_task(out.stem, kind)
    task, checked = taught_from(toolbox, task, dataset, args.views, quiet=not sys.stderr.isatty())
    description = args.description or task.info.description
    wrote = _write(replace(task, info=replace(task.info, description=description)), out)

    for note in dataset.notes():
        print(note, file=sys.stderr)
    assert task.examples is not None
    counts = [len(stack) for stack in task.examples.by_label.values()]
    trained = len(task.without_examples().info.labels)
    beside = f', beside {trained} trained ones' if trained else ''
    print(f'{wrote}: {_counted(sum(counts), "view")} of {_counted(len(counts), "label")}{beside}')
    print(*_summary(checked), sep='\n')


def _summary(checked: Sequence[Checked]) -> Iterator[str]:
    if not checked:
        yield 'no label has a second view, so none was checked; give each about five'
        return
    right = percent([each.best == each.truth for each in checked])
    named = percent([each.is_ok and each.best == each.truth for each in checked])
    refused = percent([not each.is_ok for each in checked])
    yield (
        f'of {len(checked)} views left out in turn, {right:.0f}% had the right label first, '
        f'{named:.0f}% were named and {refused:.0f}% were refused'
    )
    for (one, other), count in look_alikes(checked)[:PAIRS_SHOWN]:
        yield f"'{one}' and '{other}' look alike: {_counted(count, 'view')} passed for the other"


def _write(task: Task, out: Path) -> str:
    """It returns the words that say so."""
    out.parent.mkdir(parents=True, exist_ok=True)
    write_task(task, out)
    return f'wrote {out} ({out.stat().st_size / 1e6:.1f} MB)'


def _counted(count: int, noun: str) -> str:
    return f'{count} {noun}{"s" * (count != 1)}'
