import os
from pathlib import Path

import pytest

# Before rclpy starts: tests stay on this machine and away from any robot's domain.
os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
os.environ['ROS_DOMAIN_ID'] = str(30 + os.getpid() % 70)
if os.environ.get('ROS_DISTRO') == 'humble':
    os.environ['ROS_LOCALHOST_ONLY'] = '1'

from support.live import Robot
from triathlon_ros import Toolbox
from triathlon_ros.ros.standalone import standalone_node


@pytest.fixture(scope='session')
def node():
    # On a busy machine, the default transport would lose a large image and resend it 3 s later.
    profile = Path(__file__).resolve().parents[2] / 'config/fastdds.xml'
    os.environ['FASTRTPS_DEFAULT_PROFILES_FILE'] = str(profile)
    with standalone_node('tests') as node:
        del os.environ['FASTRTPS_DEFAULT_PROFILES_FILE']  # Only the sender needs it.
        yield node


@pytest.fixture(scope='session')
def toolbox(small_tasks):
    return Toolbox(small_tasks, 'cpu')


@pytest.fixture(scope='session')
def shared_robot(node, small_tasks):
    with Robot(node, tasks=small_tasks) as robot:
        yield robot


@pytest.fixture
def robot(shared_robot):
    """A running node with the small tasks, which has seen no frame."""
    shared_robot.forget_camera()
    return shared_robot


@pytest.fixture
def player(robot):
    with robot.player() as player:
        player.wait_for_listener()
        yield player
