"""Answers in the robot's frame, and objects on /tf."""

import math
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from geometry_msgs.msg import PoseStamped, TransformStamped
from rclpy.time import Time
from visualization_msgs.msg import MarkerArray

from support import wire
from support.live import Robot, eventually, listening, now, streaming, unique_namespace
from support.pictures import make_frame
from tools.harness.node_process import NodeProcess
from triathlon_ros import Box, Question
from triathlon_ros.errors import NoTransform
from triathlon_ros.frames.frame import SECOND, stamp_of
from triathlon_ros.msg import Result
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import roi_message, status_name, time_from, xyz
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.ros.node.robot_frames import has_tf2
from triathlon_ros.srv import EstimatePose

FRAME, BOX = make_frame(), Box(90, 20, 60, 70)
with_tf2 = pytest.mark.skipif(not has_tf2(), reason='tf2 is missing')
without_tf2 = pytest.mark.skipif(has_tf2(), reason='tf2 is installed')


@pytest.fixture
def client(node, robot):
    with TriathlonClient(node, f'{robot.namespace}/triathlon', 20, 'base') as client:
        yield client


def test_the_camera_s_own_frame_needs_no_transform(client, toolbox):
    answer = client.estimate_pose(BOX, frame=FRAME, target_frame='/camera')
    assert answer.frame_id == 'camera'
    assert answer.pose.position == toolbox.estimate_pose(FRAME, BOX).pose.position


def test_an_image_without_a_stamp_or_a_frame_has_no_transform(client):
    with pytest.raises(NoTransform, match=r"'camera' to 'base'.*no stamp"):
        client.estimate_pose(BOX, frame=FRAME)
    pose, unknown = client.answer(
        replace(now(FRAME), frame_id=''), [Question('pose', BOX), Question('nothing')]
    )
    assert isinstance(pose, NoTransform) and 'no frame_id' in str(pose)
    assert 'nothing' in str(unknown)


@without_tf2
def test_without_tf2_only_labels_are_answered(node, small_tasks):
    settings = {'target_frame': 'base', 'transform_timeout': 60, 'stream_box': '90,20,60,70'}
    with Robot(node, tasks=small_tasks, **settings) as robot, robot.player() as player:
        player.wait_for_listener()
        with streaming(player, lambda: wire.camera(now(FRAME))):
            assert robot.until('OK').header.frame_id == 'camera'
            reply = robot.until('NO_TRANSFORM', 'pose', roi=roi_message(BOX))
            assert 'tf2_ros_py' in reply.status.message
            assert not (reply.has_position or reply.has_orientation)
            robot.until('NO_TRANSFORM', 'scene', target_frame='map')
            with listening(robot, 'pose', Result) as take:
                assert status_name(take()) == 'NO_TRANSFORM'
            with listening(robot, 'markers', MarkerArray) as take:
                _, captions = take().markers
            assert 'pose: NO_TRANSFORM' in captions.text and captions.header.frame_id == 'camera'


@without_tf2
def test_publish_tf_without_tf2_is_refused_at_the_start():
    server = NodeProcess(unique_namespace(), publish_tf=True)
    assert server.wait() == 1 and 'publish_tf needs tf2' in server.log


@contextmanager
def driving(node, player, lag=0.15):
    """The camera moves along the base's x at 1 m/s, turned a quarter about z. Its tf comes late."""
    from tf2_ros import StaticTransformBroadcaster, TransformBroadcaster

    def link(parent, child, stamp):
        message = TransformStamped(child_frame_id=child)
        message.header.frame_id, message.header.stamp = parent, time_from(stamp)
        return message

    start, moving, fixed = (
        time.time_ns(),
        TransformBroadcaster(node),
        StaticTransformBroadcaster(node),
    )
    mount = link('head', 'camera', start)
    mount.transform.rotation.z = mount.transform.rotation.w = math.sqrt(0.5)
    fixed.sendTransform(mount)

    def in_base(point, stamp):
        return pytest.approx(((stamp - start) / SECOND - point[1], point[0], point[2]), abs=1e-5)

    def moment():
        stamp = time.time_ns() - int(lag * SECOND)
        head = link('base', 'head', stamp)
        head.transform.translation.x = (stamp - start) / SECOND
        moving.sendTransform(head)
        return wire.camera(now(FRAME))

    player.wait_for_listener()
    with streaming(player, moment):
        yield SimpleNamespace(in_base=in_base)
    for each in (moving, fixed):
        node.destroy_publisher(each.pub_tf)


@with_tf2
@pytest.mark.parametrize('lag', [-0.1, 0.15])
def test_the_first_request_is_answered_at_the_image_s_time(
    node, robot, player, client, toolbox, lag
):
    seen = toolbox.estimate_pose(FRAME, BOX).pose.position
    with driving(node, player, lag) as drive:
        robot.until('OK')
        eventually(lambda: not node.count_subscribers('/tf'))
        answer = client.estimate_pose(BOX)
        assert answer.frame_id == 'base'
        assert answer.pose.position == drive.in_base(seen, answer.stamp)

        start = time.monotonic()
        lost = robot.start(EstimatePose, 'estimate_pose', target_frame='nowhere')
        assert status_name(robot.ask('scene')) == 'OK' and not lost.done()
        assert status_name(lost.result()) == 'NO_TRANSFORM' and time.monotonic() - start < 4
        old = frame_message(replace(FRAME, stamp=SECOND))
        assert 'past' in robot.ask('pose', frame=old, target_frame='base').status.message


@with_tf2
def test_topics_and_tf_follow_the_parameters(node, small_tasks, toolbox):
    from tf2_ros import Buffer, TransformListener

    seen, buffer = toolbox.estimate_pose(FRAME, BOX), Buffer()
    settings = {'target_frame': 'base', 'publish_tf': True, 'stream_box': '90,20,60,70'}
    with (
        Robot(node, tasks=small_tasks, **settings) as robot,
        robot.player() as player,
        driving(node, player) as drive,
    ):
        listener, name = TransformListener(buffer, node), f'{robot.namespace[1:]}/triathlon/pose/a'
        eventually(lambda: buffer.can_transform('base', name, Time()))
        heard = buffer.lookup_transform('base', name, Time())
        listener.unregister()
        assert xyz(heard.transform.translation) == drive.in_base(
            seen.pose.position, stamp_of(heard)
        )
        with listening(robot, 'pose_stamped', PoseStamped) as take:
            stamped = take()
        with listening(robot, 'markers', MarkerArray) as take:
            axis = take().markers[-1]
        for each in (stamped, axis):
            assert each.header.frame_id == 'base'
            assert xyz(each.pose.position) == drive.in_base(seen.pose.position, stamp_of(each))
