"""`triathlon teach SOURCE --label`: scan a thing in from a bag or a folder of RGB-D frames."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from triathlon_ros.cli import options
from triathlon_ros.cli.predict import add_calibration
from triathlon_ros.datasets.sequences import frames_in
from triathlon_ros.errors import BadData, BadFrame, BadInput, NoFrame, StaleFrame
from triathlon_ros.fewshot.scans import MAX_VIEWS, ScannedTask
from triathlon_ros.fewshot.task import blank_task
from triathlon_ros.fewshot.views import INFO, StoredView, TaskFolder, folder_name
from triathlon_ros.files import replacing
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.tasks.task import Task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.followers import BoxFollower

VIEWS = 24
NEEDS = Needs(Depth.REQUIRED, intrinsics=True)
UNUSABLE = BadFrame, NoFrame, StaleFrame


class Shot(NamedTuple):
    name: str
    read: Callable[[], Frame]
    box: Box | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--ply', type=Path, metavar='FOLDER', help="also save each new label's points as LABEL.ply"
    )
    add_calibration(parser)
    options.add_camera(parser)
    options.add_rotation(parser)


def holds_scans(source: Path) -> bool:
    """Whether it is a task of a teach folder, with scans."""
    view = next(source.glob(f'[!.]*/*/{INFO}'), None)
    return bool(view and StoredView.read(view.parent).info.placing)


def from_teach_folder(args: argparse.Namespace, start: Task | None) -> Task:
    base = start or blank_task(args.out.stem, 'pose', load_backbone(args.backbone).id)
    taught = ScannedTask(TaskFolder(args.source), base, partial(print, file=sys.stderr))
    if not taught.scans:
        raise BadData(f'{args.source} has no scan that can be used')
    return taught.task


def from_frames(args: argparse.Namespace, start: Task | None) -> Task:
    if (args.views or 0) > MAX_VIEWS:
        raise BadInput(f'a scan has at most {MAX_VIEWS} views')
    count, frames = _frames(args)
    chosen = np.linspace(0, count - 1, args.views or VIEWS).round().tolist()
    follower, taken = args.box and BoxFollower(args.box), 0
    with TemporaryDirectory() as folder:
        toolbox = Toolbox(
            [], 'cpu', args.backbone, camera_rotation=args.camera_rotation, teach_folder=folder
        )
        name, is_due = toolbox.load(start).name if start else 'scan', False
        for number, (shown, read, recorded) in enumerate(frames):
            is_due |= number in chosen  # The next frame stands in for one that is of no use.
            try:
                frame = read() if follower or is_due else None
                box = follower(frame) if follower and frame else recorded
                if follower and not box and is_due:
                    raise BadFrame('the box has lost the thing')
                if frame and is_due:
                    is_due = False
                    name = toolbox.teach(frame, name, args.label, box, 'pose').task
                    taken += 1
            except UNUSABLE as error:
                if number in chosen:
                    print(f'{shown} is left out: {error}', file=sys.stderr)
    if not taken:
        raise BadData(f'none of the {count} frames in {args.source} could be scanned')
    print(f'took {taken} of {len({*chosen})} views', file=sys.stderr)
    return toolbox.tasks[name]


def write_points(task: Task, labels: Iterable[str], folder: Path, force: bool) -> None:
    """Of a scan, only what was seen. They are in millimetres, as `teach` reads a mesh."""
    files = {folder / f'{folder_name(label)}.ply': task.surfaces[label] for label in labels}
    for file in files:
        options.check_replaceable(file, force)
    folder.mkdir(parents=True, exist_ok=True)
    for file, model in files.items():
        names = [('float', each) for each in ('x', 'y', 'z', 'nx', 'ny', 'nz')]
        names += [('uchar', each) for each in ('red', 'green', 'blue') if model.colors.size]
        header = ['ply', 'format ascii 1.0', f'element vertex {model.seen}']
        header += [*(f'property {kind} {name}' for kind, name in names), 'end_header']
        rows = np.hstack([1000 * model.points, model.normals, *[model.colors] * (len(names) > 6)])
        with replacing(file) as temporary:
            np.savetxt(temporary, rows[: model.seen], '%.6g', header='\n'.join(header), comments='')


def _frames(args: argparse.Namespace) -> tuple[int, Iterator[Shot]]:
    """How many there are, and each in turn."""
    from triathlon_ros.camera.bag import CameraBag, color_images

    source = args.source
    if source.is_dir() and not any(each.suffix in ('.db3', '.mcap') for each in source.iterdir()):
        lens = Intrinsics(*args.intrinsics) if args.intrinsics else None
        files = frames_in(source, lens, args.depth_unit)
        return len(files), (Shot(str(each.color), each.load, box) for each, box in files)
    bag = CameraBag(source, args.color_topic, args.depth_topic)
    options.print_topics(bag.topics)
    count = sum(name == 'color/image' for name, *_ in bag.messages())
    if bag.loss:
        print(bag.loss, file=sys.stderr)
    images = color_images(bag, options.feed_settings(args, bag.topics))
    return count, (
        Shot(f'frame {number}', partial(feed.around(each, NEEDS).complete_frame, NEEDS))
        for number, (each, feed) in enumerate(images)
    )
