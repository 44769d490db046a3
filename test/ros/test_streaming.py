"""Results as topics, and the client for planners."""

import asyncio
import importlib.util
import queue
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, RegionOfInterest
from visualization_msgs.msg import Marker, MarkerArray

from support import wire
from support.live import Robot, eventually, listening, now, streaming
from support.pictures import make_frame
from support.tasks import scores
from triathlon_ros import Box
from triathlon_ros.errors import BadInput, NoFrame, Overdue, UnknownTask, Unrecognized
from triathlon_ros.frames.decoding import decode_color
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.msg import Result, Status
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import box_from, roi_message, status_name
from triathlon_ros.ros.messages import pose_message

FRAME, BOX = make_frame(), Box(90, 20, 60, 70)


@pytest.fixture(scope='module')
def busy(node, small_tasks):
    """It has more to publish than it can keep up with."""
    settings = {'stream_rate': 120, 'stream_box': '90,20,60,70', 'max_requests': 1}
    with Robot(node, tasks=small_tasks, **settings) as robot, robot.player() as player:
        player.wait_for_listener()
        with streaming(player, lambda: wire.camera(now(FRAME)), period=0.01):
            robot.until('OK')
            yield robot


def test_each_topic_has_the_services_answer_and_the_image_s_header(busy, toolbox):
    for kind, box in [('scene', None), ('object', BOX), ('pose', BOX)]:
        with listening(busy, kind, Result) as take:
            result, later = take(), take()
        assert scores(result) == pytest.approx(scores(toolbox.ask(kind, FRAME, box)), abs=1e-6)
        assert (result.task, box_from(result.roi), result.header.frame_id) == (kind, box, 'camera')
        assert time.time_ns() - 5 * 10**9 < stamp_of(result) < stamp_of(later)
    with listening(busy, 'pose_stamped', PoseStamped) as take:
        pose = take().pose
    assert (pose.position, pose.orientation) == (result.position, result.orientation)
    with listening(busy, 'markers', MarkerArray) as take:
        clear, text, *axes = take().markers
    assert clear.action == Marker.DELETEALL and result.hypotheses[0].label in text.text
    assert 0 < text.scale.x < text.scale.z  # The width of a space.
    assert [axis.pose for axis in axes] == [pose] * 3


def test_the_debug_image_shows_the_box_and_starves_no_service(busy):
    with listening(busy, 'debug_image', Image) as take:
        picture = decode_color(take())
        assert {status_name(busy.ask('scene')) for _ in range(20)} == {'OK'}
    np.testing.assert_array_equal(picture[4 * 90, 4 * 100], (0x6E, 0xE7, 0x87))


def test_a_new_box_takes_over_and_a_bad_one_is_a_status(busy):
    sender = busy.node.create_publisher(RegionOfInterest, f'{busy.namespace}/triathlon/roi', 1)
    with listening(busy, 'object', Result) as take:
        for box, status in [(Box(150, 0, 50, 50), 'BAD_REQUEST'), (BOX, 'OK')]:

            def send_and_take(box=box):
                sender.publish(roi_message(box))
                return [take() for _ in range(20)][-1]

            result = eventually(send_and_take, lambda result, box=box: box_from(result.roi) == box)
            assert status_name(result) == status
    busy.node.destroy_publisher(sender)


def test_the_client_gives_typed_answers_from_any_callback(node, busy, toolbox):
    expected, answers = toolbox.estimate_pose(FRAME, BOX), queue.Queue()
    with TriathlonClient(node, f'{busy.namespace}/triathlon', timeout=20) as client:

        async def awaiting():
            answers.put(await client.estimate_pose_async(BOX))

        # On the only thread that spins the caller's node, where rclpy's own client would hang.
        blocking = lambda: answers.put(client.estimate_pose(BOX, not_before=node.get_clock().now()))  # noqa: E731
        for callback in (blocking, awaiting):
            node.executor.create_task(callback)
            answer = answers.get(timeout=30)
            assert answer.label == expected.label and answer.pose.position == expected.pose.position
        assert stamp_of(pose_message(answer)) == answer.stamp
        assert pose_message(answer).pose.position.z == expected.pose.position[2]
        asyncio.run(awaiting())
        assert answers.get_nowait().pose.orientation == expected.pose.orientation


def test_the_client_raises_for_all_but_a_recognised_answer(node, robot):
    with TriathlonClient(node, f'{robot.namespace}/triathlon', timeout=20) as client:
        with pytest.raises(NoFrame, match='color/image'):
            client.classify_scene()
        with pytest.raises(UnknownTask, match='mugs'):
            client.classify_object(task='mugs')
        with pytest.raises(BadInput, match='empty'):
            client.classify_object(Box(0, 0, 0, 0))
        with pytest.raises(Unrecognized, match='covered') as refusal:
            client.classify_object(frame=replace(FRAME, color=FRAME.color * 0))
        assert refusal.value.answer.label is None and refusal.value.answer.hypotheses
        with pytest.raises(Overdue, match='did not reply'):
            client.classify_scene(not_before=node.get_clock().now(), timeout=0.2)
    with TriathlonClient(node, '/nobody', timeout=0.2) as client:
        with pytest.raises(Overdue, match='nothing offered /nobody/classify_scene'):
            client.classify_scene()
        pending = client.classify_scene_async(timeout=60)
    assert 'closed' in str(pending.exception(timeout=5))


def test_the_example_planner_runs(robot, player):
    example = Path(__file__).parents[2] / 'examples/planner.py'
    command = [sys.executable, example, '90', '20', '60', '70', '--ros-args', '-r']
    with (
        streaming(player, lambda: wire.camera(now(FRAME))),
        subprocess.Popen([*command, f'__ns:={robot.namespace}'], stderr=subprocess.PIPE) as planner,
    ):
        lines = [planner.stderr.readline().decode() for _ in range(3)]
        planner.terminate()
    assert any('room: ' in line for line in lines), lines


@pytest.mark.skipif(not importlib.util.find_spec('vision_msgs'), reason='vision_msgs is missing')
def test_the_relay_passes_on_only_what_was_recognised(busy):
    from triathlon_ros.ros import vision_relay as relay

    with listening(busy, 'pose', Result) as take:
        result = take()
    (flat,), (solid,) = (
        relay.detections_2d(result).detections,
        relay.detections_3d(result).detections,
    )
    assert (flat.bbox.center.position.x, flat.bbox.size_y) == (120, 70)
    assert solid.results[0].pose.pose.position == result.position
    assert relay.classification(result).results[0].class_id == result.hypotheses[0].label
    result.status.code = Status.UNRECOGNIZED
    assert not relay.classification(result).results and not relay.detections_2d(result).detections
    assert not relay.detections_3d(result).detections


def test_a_client_that_is_never_closed_lets_python_end():
    program = (
        'import rclpy; from triathlon_ros.ros.client import TriathlonClient; rclpy.init(); '
        "TriathlonClient(rclpy.create_node('careless'), '/nobody', 0.2).detect_objects()"
    )
    result = subprocess.run([sys.executable, '-c', program], capture_output=True, timeout=60)
    assert result.returncode == 1 and b'Overdue' in result.stderr
