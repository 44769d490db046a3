"""A mesh goes in, the robot finds it among other things, and a behaviour tree gets its pose."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
from rclpy.node import Node

from tools.demo.asking import Exchange, Stage
from tools.demo.shots import Question, Shot, Truth
from tools.demo.table import MOUNT, boat_on_the_table, table
from tools.harness.camera import FRAME_ID
from triathlon_ros.errors import TriathlonError
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.transforms import RigidTransform, to_quaternion
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.ros.conversions import from_xyz
from triathlon_ros.ros.node.robot_frames import INSTALL_TF2, has_tf2
from triathlon_ros.srv import LoadTask
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task

TASK, LABEL, BASE = 'boats', 'tugboat', 'base_link'
TEACH = f'teach {LABEL}.ply --kind pose --out {TASK}.safetensors'
PLACES = (0.76, 0.06, -60), (0.64, -0.01, 125)  # x and y in base_link, and the heading


@dataclass(frozen=True, eq=False)
class Ending:
    frame: Frame
    exchanges: list[Exchange]  # the things on the table, and the boat
    tree: str  # what it printed
    truth: str


def teach(folder: Path) -> Task:
    print(f'1. A mesh goes in.\n  $ triathlon {TEACH}', flush=True)
    tugboat().export(folder / f'{LABEL}.ply')
    _run('-m', 'triathlon_ros.cli', *TEACH.split(), folder=folder)
    return read_task(folder / f'{TASK}.safetensors')


def tell(stage: Stage, tree: Path) -> Ending:
    """To a node that has the taught file in a task folder. `tree` is the example's program."""
    stage.caller.call(LoadTask, 'load_task', task=TASK)
    print('2. The robot finds it among other things, with no box.')
    stage.play(_shot('A table without the boat', None))
    for place in PLACES:
        boat = boat_on_the_table(*place)
        shot = _shot('The boat at {} m, {} m and {} deg'.format(*place), boat)
        exchanges = stage.play(shot)

    words = [TASK, LABEL, *([] if has_tf2() else ['--frame', FRAME_ID])]
    print(f'3. A behaviour tree gets its pose.\n  $ python3 examples/{tree.name}', *words)
    if has_tf2():
        _publish_mount(stage.node)
    with stage.showing(shot.frame):
        said = _run(str(tree), *words, '--ros-args', '-r', f'__ns:={stage.node.get_namespace()}')
    truth = 'truth: {:.3f} {:.3f} {:.3f} in '.format(*boat.translation) + BASE
    if not has_tf2() and (pose := exchanges[-1].pose) and pose.origin:
        print(f'  The node answers in {BASE} only with {INSTALL_TF2}.')
        at = '{:.3f} {:.3f} {:.3f}'.format(*MOUNT.moved(pose.origin))
        truth = f"by the camera's mount:\n    {at} in {BASE}\n{truth}"
    print(*(f'  {line}' for line in truth.splitlines()), sep='\n')
    return Ending(shot.frame, exchanges, said, truth)


def _shot(title: str, boat: RigidTransform | None) -> Shot:
    truth = None
    if boat:
        to_camera = MOUNT.rotation.T
        origin = to_camera @ (boat.translation - MOUNT.translation)
        truth = Truth(LABEL, to_camera @ boat.rotation, origin)
    questions = [Question('detect', task=FINDER), Question('detect', task=TASK, truth=truth)]
    return Shot(title, table(boat), questions)


def _publish_mount(node: Node) -> None:
    """As the robot's robot_state_publisher would."""
    from tf2_ros import StaticTransformBroadcaster

    mount = TransformStamped(child_frame_id=FRAME_ID)
    mount.header.frame_id = BASE
    mount.transform.translation = from_xyz(Vector3, MOUNT.translation.tolist())
    mount.transform.rotation = from_xyz(Quaternion, to_quaternion(MOUNT.rotation))
    StaticTransformBroadcaster(node).sendTransform(mount)


def _run(*words: str, folder: Path | None = None) -> str:
    """A Python program, whose output is shown."""
    result = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    said = result.stderr + result.stdout
    if result.returncode:
        raise TriathlonError(f'python {" ".join(words)} failed:\n{said}')
    print(*(f'  {line}' for line in said.splitlines()), sep='\n', flush=True)
    return result.stdout
