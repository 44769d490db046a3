"""Save frames of a live camera or a bag as one take of a label, to train or teach with."""

from __future__ import annotations

import argparse
import importlib.util
import shlex
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from triathlon_ros.camera.feed import CameraFeed
from triathlon_ros.camera.pairing import Arrival
from triathlon_ros.camera.topics import choose_topics
from triathlon_ros.cli import options
from triathlon_ros.datasets.takes import Follower, Take
from triathlon_ros.errors import BadData, BadFrame, BadInput, NoFrame, StaleFrame
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.observation import quarter_turns
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.followers import BoxFollower, TabletopFollower

Images = Generator[tuple[Arrival, CameraFeed], None, None]
# So many in a row are no glitch, and waiting won't help.
MAX_UNUSABLE = 60


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('bag', nargs='?', type=Path, metavar='BAG', help='default: the live camera')
    add('--label', required=True, help='what the frames show')
    add('--out', type=Path, default=Path('photos'), metavar='FOLDER', help='default: photos')
    add('--count', type=options.between(int, 1, 9999), help='default: 20 live, and all of a bag')
    add(
        '--kind',
        type=str.lower,
        choices=('scene', 'object'),
        help='object follows the thing on the table (default: scene, or object with --box)',
    )
    add('--box', type=options.box, metavar='X,Y,W,H', help='the object in the first frame')
    options.add_modality(parser, 'rgbd if the camera has depth', ('rgb', 'rgbd'))
    options.add_camera(parser)
    options.add_rotation(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    follower = _follower(args)
    tabletop = follower if isinstance(follower, TabletopFollower) else None
    take = Take(args.out, args.label, follower, quarter_turns(args.camera_rotation))
    wanted, cause, unusable = args.count or (9999 if args.bag else 20), '', 0
    with (
        closing(_from_bag(args) if args.bag else _live(args)) as images,
        suppress(KeyboardInterrupt),
    ):
        for color, feed in images:
            has_depth = args.modality == 'rgbd' or (
                not args.modality and 'depth/image' in feed.advertised
            )
            needs = Needs(Depth.REQUIRED if has_depth else Depth.UNUSED)
            try:
                take.add(feed.around(color, needs).complete_frame(needs))
                unusable = 0
            except (BadFrame, NoFrame, StaleFrame) as error:
                cause, unusable = str(error), unusable + 1
                take.counts['unusable'] += 1
            if sys.stderr.isatty():
                print(f'\r{_counts(take)}', end='', file=sys.stderr)
            wasted = take.counts.total() if tabletop and not tabletop.first else unusable
            if take.counts['saved'] == wanted or (tabletop and tabletop.is_lost):
                break
            if wasted >= MAX_UNUSABLE and not args.bag:
                break
    print(f'\r{_counts(take)}' + f'; the last unusable one: {cause}' * bool(cause), file=sys.stderr)
    if tabletop and tabletop.first:
        print(_what_was_followed(tabletop.first, tabletop.is_lost), file=sys.stderr)
    if take.folder is None:
        advice = '; --modality rgb leaves depth out' * ('depth' in cause)
        if tabletop and not tabletop.first and take.counts['without the object']:
            advice = (
                '; nothing stood whole in the middle of the picture. Put it there, or give --box'
            )
        raise BadData(f'no frame was saved{advice}')
    saved = take.counts['saved']
    print(f'saved {saved} frame{"s" * (saved > 1)} in {take.folder}')
    kind = 'object' if follower else 'scene'
    options = f'{shlex.quote(str(args.out))} --kind {kind} --out NAME.safetensors'
    print(f'In seconds, with no training: triathlon teach {options}')
    print(f'With two or more takes of each label: triathlon train {options}')


def _follower(args: argparse.Namespace) -> Follower | None:
    if args.box and args.kind == 'scene':
        raise BadInput('a scene is the whole picture; leave out --box, or pass --kind object')
    if args.box:
        return BoxFollower(args.box)
    if args.kind == 'object':
        rotation = args.camera_rotation
        return TabletopFollower(
            Toolbox(FINDER, args.device, args.backbone, camera_rotation=rotation)
        )
    if not args.kind:
        print('Saving whole pictures. For a thing on a table, pass --kind object.', file=sys.stderr)
    return None


def _what_was_followed(first: Detection, is_lost: bool) -> str:
    text = f'It took the thing in the box {first.box}'
    if first.extent:
        text += ', of {:.0f} x {:.0f} x {:.0f} cm'.format(*(100 * s for s in first.extent.size))
    return f'{text}.' + ' Then it lost sight of it, which ended the take.' * is_lost


def _counts(take: Take) -> str:
    return ', '.join(f'{count} {what}' for what, count in take.counts.items())


def _from_bag(args: argparse.Namespace) -> Images:
    from triathlon_ros.camera.bag import CameraBag, color_images

    bag = CameraBag(args.bag, args.color_topic, args.depth_topic)
    options.print_topics(bag.topics)
    try:
        yield from color_images(bag, options.feed_settings(args, bag.topics))
    finally:
        if bag.loss:
            print(f'\r{bag.loss}', file=sys.stderr)


def _live(args: argparse.Namespace) -> Images:
    if importlib.util.find_spec('rclpy') is None:
        raise BadInput('a live camera needs ROS 2: source your ROS setup, or give a bag')
    from triathlon_ros.ros.standalone import listen, listening_node, newest_color_images

    with listening_node() as node:
        heard = listen(node, 2.0)
        topics = choose_topics(heard.last_images(), heard.infos, args.color_topic, args.depth_topic)
        options.print_topics(topics)
        advice = 'Move the camera.'
        if args.box:
            advice = 'Start with the object in the box, which follows it. Move it or the camera.'
        elif args.kind == 'object':
            advice = 'Start with the thing in the middle of the picture. Move the camera round it.'
        print(f'{advice} Ctrl-C ends the take.', file=sys.stderr)
        yield from newest_color_images(node, topics, options.feed_settings(args, topics))
