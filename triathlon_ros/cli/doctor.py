"""Find the camera on a live system, say what is wrong, and print the launch line that works."""

from __future__ import annotations

import argparse
import importlib.util

from triathlon_ros.camera.diagnosis import diagnose
from triathlon_ros.camera.survey import choose_topics
from triathlon_ros.cli import options
from triathlon_ros.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--seconds', type=options.between(float, 0.5, 60), default=3.0, help='how long to listen'
    )
    options.add_camera(parser)


def run(args: argparse.Namespace) -> int:
    if importlib.util.find_spec('rclpy') is None:
        raise BadInput('doctor looks at a live ROS 2 system; source your ROS setup first')
    from triathlon_ros.ros.listening import listen

    heard = listen(args.seconds)
    print('\n'.join(heard.overview()))
    topics = choose_topics(heard.last_images(), heard.infos, args.color_topic, args.depth_topic)
    diagnosis = diagnose(heard, topics, options.feed_settings(args, topics), args.depth_to_color)
    print('', *diagnosis.findings, '', diagnosis.launch_line, sep='\n')
    return 0 if diagnosis.healthy else 1
