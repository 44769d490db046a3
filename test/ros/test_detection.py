"""Detection as a service, as topics, and through the client."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray

from support import wire
from support.live import Robot, listening, now, streaming
from support.pictures import make_frame
from support.tasks import make_detector
from triathlon_ros import Toolbox
from triathlon_ros.frames.decoding import decode_color
from triathlon_ros.msg import Detections, Status
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import box_from, status_name
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.tasks.task_file import write_task

FRAME = make_frame()


@pytest.fixture(scope='module')
def tasks(backbone, small_tasks, tmp_path_factory):
    folder = tmp_path_factory.mktemp('detector')
    write_task(make_detector(backbone), folder / 'finder.safetensors')
    return [small_tasks, folder]


@pytest.fixture(scope='module')
def expected(tasks):
    return Toolbox(tasks, 'cpu').detect_objects(FRAME, box_task='pose').detections


@pytest.fixture(scope='module')
def finder(node, tasks):
    with Robot(node, tasks=tasks, stream_rate=10, frame_timeout=5) as robot:
        yield robot


@pytest.fixture
def live(finder):
    with finder.player() as player:
        player.wait_for_listener()
        with streaming(player, lambda: wire.camera(now(FRAME))):
            finder.until('OK', 'pose')
            finder.until('OK', 'detect')
            yield finder


def test_one_call_gives_boxes_positions_and_each_box_s_pose(node, live, expected):
    with TriathlonClient(node, f'{live.namespace}/triathlon', timeout=20) as client:
        answer = client.detect_objects('pose', not_before=node.get_clock().now())
        named = client.detect_objects('object').detections[0].follow_up
        assert client.detect_objects(min_score=1).detections == ()
    assert named.label and named.pose is None
    assert [(d.label, d.box, d.position) for d in answer.detections] == [
        (d.label, d.box, d.position) for d in expected
    ]
    for found, wanted in zip(answer.detections, expected, strict=True):
        assert found.follow_up.pose.orientation == wanted.follow_up.pose.orientation
        assert (found.follow_up.task, found.follow_up.stamp) == ('pose', answer.stamp)


def test_it_has_the_other_services_statuses(finder):
    def status(**fields):
        reply = finder.ask('detect', **fields)
        assert not reply.detections
        return status_name(reply)

    given = frame_message(FRAME)
    finder.forget_camera()
    assert status() == 'NO_FRAME'
    assert status(frame=given, min_score=1.0) == 'OK'
    assert status(frame=given, min_score=-1.0) == 'BAD_REQUEST'
    assert status(frame=given, box_task='scene') == 'BAD_REQUEST'
    assert status(frame=given, box_task='mugs') == status(task='scene') == 'UNKNOWN_TASK'
    assert status(frame=frame_message(replace(FRAME, color=FRAME.color * 0))) == 'UNRECOGNIZED'
    given.camera_info.k = np.zeros(9)
    uncalibrated = finder.ask('detect', frame=given).detections
    assert uncalibrated and not any(each.has_position for each in uncalibrated)
    assert status(frame=given, box_task='pose') == 'BAD_REQUEST'
    with finder.player() as player:
        player.wait_for_listener()
        assert finder.show(player, wire.camera(now(FRAME)), 'detect').detections
    finder.until('STALE_FRAME', 'detect')


def test_the_topics_show_the_boxes(live, expected):
    with listening(live, 'detect', Detections) as take:
        result = take()
    assert [box_from(each.roi) for each in result.detections] == [each.box for each in expected]
    assert (result.task, result.header.frame_id) == ('finder', 'camera')
    with listening(live, 'markers', MarkerArray) as take:
        labels = [marker for marker in take().markers if marker.ns == 'detections']
    placed = [each.position for each in result.detections if each.has_position]
    assert placed and [label.pose.position for label in labels] == placed
    with listening(live, 'debug_image', Image) as take:
        assert np.all(decode_color(take()) == (0x7F, 0xD8, 0xFF), axis=2).sum() > 100


@pytest.mark.skipif(not importlib.util.find_spec('vision_msgs'), reason='vision_msgs is missing')
def test_the_relay_never_passes_a_failure_off_as_an_empty_scene(live, expected):
    from triathlon_ros.ros import vision_relay as relay

    with listening(live, 'detect', Detections) as take:
        result = take()
    sizes = [each.bbox.size_x for each in relay.found_2d(result).detections]
    assert sizes == [each.box.width for each in expected]
    depths = [each.bbox.center.position.z for each in relay.found_3d(result).detections]
    assert depths == [each.position[2] for each in expected if each.position]
    result.status.code = Status.UNRECOGNIZED
    assert relay.found_2d(result) is relay.found_3d(result) is None
