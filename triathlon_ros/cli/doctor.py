"""Find the camera on a live system, say what is wrong, and print the launch line that works."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path

from PIL import Image

from triathlon_ros.camera.doctor import diagnose, draw_depth_edges
from triathlon_ros.camera.topics import choose_topics
from triathlon_ros.cli import options
from triathlon_ros.drawing import save_picture
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.startup import onnxruntime_fault
from triathlon_ros.tasks.answer import attempt
from triathlon_ros.toolbox import Toolbox


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--seconds', type=options.between(float, 0.5, 60), default=3.0, help='how long to listen'
    )
    parser.add_argument(
        '--save-edges',
        type=_picture_path,
        metavar='FILE',
        help="save the picture with depth's edges in green, to see whether the two line up",
    )
    options.add_camera(parser)


def run(args: argparse.Namespace) -> int:
    if runtime_fault := onnxruntime_fault():
        print(f'PROBLEM: {runtime_fault}\n')
    if importlib.util.find_spec('rclpy') is None:
        raise BadInput('doctor looks at a live ROS 2 system; source your ROS setup first')
    from triathlon_ros.ros.standalone import listen, listening_node
    from triathlon_ros.ros.transport import buffer_advice

    with listening_node() as node:
        heard = listen(node, args.seconds)
    print('\n'.join(heard.overview()))
    topics = choose_topics(heard.last_images(), heard.infos, args.color_topic, args.depth_topic)
    # The backbone tells depth in a wrong unit. Without it, the other checks are still made.
    toolbox = None if runtime_fault else attempt(Toolbox, [], 'cpu')
    observe = toolbox.observe if isinstance(toolbox, Toolbox) else Observation
    settings = options.feed_settings(args, topics)
    diagnosis = diagnose(heard, topics, settings, args.depth_to_color, observe)
    notes = [buffer_advice(), args.save_edges and _save_edges(diagnosis.frame, args.save_edges)]
    print('', *diagnosis.findings, *filter(None, notes), '', diagnosis.launch_line, sep='\n')
    return 0 if diagnosis.healthy and not runtime_fault else 1


def _picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in ('.png', '.jpg', '.jpeg'):
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .png or .jpg")
    return Path(text)


def _save_edges(frame: Frame | None, path: Path) -> str:
    if frame is None or frame.depth is None:
        return f'{path} was not saved, since there is no aligned depth to draw.'
    save_picture(Image.fromarray(draw_depth_edges(frame.color, frame.depth)), path)
    return f"Saved {path}. Its green lines, depth's edges, should lie on the objects' outlines."
