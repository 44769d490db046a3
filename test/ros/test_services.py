import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import wire
from support.live import Robot, as_ros, eventually, now, streaming
from support.pictures import make_frame
from support.tasks import make_task, scores
from triathlon_ros import Box
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import SERVICES, roi_message, status_name, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.tasks.task_file import write_task

FRAME, BOX = make_frame(), Box(90, 20, 60, 70)
REQUEST = frame_message(FRAME)


def test_the_three_services_give_the_toolbox_s_answers(robot, player, toolbox):
    frame = now(FRAME)
    for kind, box in [('scene', None), ('object', BOX), ('pose', BOX)]:
        fields = {'roi': roi_message(box)} if box else {}
        answer = toolbox.ask(kind, frame, box)
        live = robot.show(player, wire.camera(frame), kind, **fields)
        for reply in (live, robot.ask(kind, frame=frame_message(frame), **fields)):
            assert (reply.status.code, reply.modality) == (Status.OK, answer.modality)
            assert (stamp_of(reply), reply.header.frame_id) == (frame.stamp, 'camera')
            assert scores(reply) == pytest.approx(scores(answer), abs=1e-6)
    assert tuple(getattr(live.orientation, axis) for axis in 'xyzw') == answer.pose.orientation
    assert live.has_position
    assert tuple(getattr(live.position, axis) for axis in 'xyz') == answer.pose.position


def test_no_frame_then_stale_then_serving_again(robot, player):
    reply = robot.ask('scene')
    assert (
        status_name(reply) == 'NO_FRAME'
        and f'{robot.namespace}/color/image' in reply.status.message
    )
    assert status_name(robot.show(player, wire.camera(now(FRAME)))) == 'OK'
    time.sleep(1.05)
    reply = robot.ask('scene')
    assert status_name(reply) == 'STALE_FRAME' and not reply.hypotheses
    assert status_name(robot.show(player, wire.camera(now(FRAME)))) == 'OK'


def truncated():
    frame = frame_message(FRAME)
    frame.color.data = frame.color.data[:100]
    return frame


@pytest.mark.parametrize(
    ('kind', 'fields', 'status', 'cause'),
    [
        ('object', {'task': 'mugs'}, 'UNKNOWN_TASK', 'mugs'),
        ('object', {'task': 'scene'}, 'UNKNOWN_TASK', 'kind scene'),
        ('object', {'roi': roi_message(Box(150, 0, 20, 20))}, 'BAD_REQUEST', 'outside the 160x120'),
        ('pose', {'roi': roi_message(Box(*[2**32 - 1] * 4))}, 'BAD_REQUEST', 'outside'),
        ('object', {'roi': roi_message(Box(5, 5, 0, 9))}, 'BAD_REQUEST', 'empty'),
        ('object', {'frame': truncated()}, 'BAD_REQUEST', 'truncated'),
        ('scene', {'frame': frame_message(replace(FRAME, depth=None))}, 'BAD_REQUEST', 'depth'),
        (
            'pose',
            {'frame': frame_message(replace(FRAME, intrinsics=None))},
            'BAD_REQUEST',
            'CameraInfo',
        ),
        (
            'object',
            {'frame': frame_message(replace(FRAME, color=FRAME.color * 0))},
            'UNRECOGNIZED',
            'covered',
        ),
    ],
)
def test_each_fault_has_its_status_and_the_node_goes_on(shared_robot, kind, fields, status, cause):
    reply = shared_robot.ask(kind, **{'frame': REQUEST, **fields})
    assert status_name(reply) == status and cause in reply.status.message
    assert status_name(shared_robot.ask(kind, frame=REQUEST)) == 'OK'


def test_a_request_that_waits_for_a_frame_holds_up_no_other(robot, player):
    later = time.time_ns() + 10**8
    waiting = [robot.start(*SERVICES['scene'], not_before=time_from(later)) for _ in range(16)]
    assert status_name(robot.ask('scene', frame=REQUEST)) == 'OK'
    assert status_name(robot.ask('scene', not_before=time_from(later))) == 'BUSY'
    player.publish(as_ros(wire.camera(replace(FRAME, stamp=later - 10**8))))
    time.sleep(0.15)
    assert not any(future.done() for future in waiting)
    player.publish(as_ros(wire.camera(replace(FRAME, stamp=later))))
    assert {stamp_of(future.result()) for future in waiting} == {later}


def test_a_frame_that_never_comes_is_given_up_on(robot, player):
    player.publish(as_ros(wire.camera(now(FRAME))))
    start = time.monotonic()
    reply = robot.ask('scene', not_before=time_from(time.time_ns() + 10**12))
    assert status_name(reply) == 'NO_FRAME' and 'not_before' in reply.status.message
    assert 2 <= time.monotonic() - start < 6


def test_a_burst_is_answered_in_full_partly_with_busy(node):
    with Robot(node, tasks='imagenet', max_requests=2) as robot:
        futures = [robot.start(*SERVICES['object'], frame=REQUEST) for _ in range(60)]
        statuses = {status_name(future.result()) for future in futures}
        assert 'BUSY' in statuses and statuses - {'BUSY'} in ({'OK'}, {'UNRECOGNIZED'})
        assert robot.ask('object', frame=REQUEST).hypotheses


def test_an_overflow_in_the_engine_fails_one_request(node, backbone, small_tasks, tmp_path):
    task, zeros = make_task(backbone), np.zeros(64, np.float32)
    # Harmless on the warm-up's zeros, and infinite on a picture.
    norm = {'weight': zeros + 1e38, 'bias': zeros, 'running_mean': zeros, 'running_var': zeros + 1}
    task.streams['rgb'].update({f'bn1.{part}': value for part, value in norm.items()})
    write_task(task, tmp_path / 'wild.safetensors')
    with Robot(node, tasks=[small_tasks / 'object.safetensors', tmp_path]) as robot:
        reply = robot.ask('object', task='wild', frame=REQUEST)
        assert status_name(reply) == 'FAILED' and 'not finite' in reply.status.message
        assert status_name(robot.ask('object', frame=REQUEST)) == 'OK'


def test_the_node_logs_its_engine_and_has_no_torch(shared_robot):
    assert 'device: cpu (ONNX Runtime' in shared_robot.server.log
    assert 'libtorch' not in Path(f'/proc/{shared_robot.server.process.pid}/maps').read_text()


def test_a_scene_is_answered_from_the_camera_s_recent_views(robot, player):
    shown = [make_frame(1)]
    with streaming(player, lambda: wire.camera(now(shown[0]))):
        time.sleep(1.5)  # It keeps a view once a second.
        shown[0], turned = FRAME, time_from(time.time_ns())
        assert eventually(lambda: robot.ask('scene', views=4).views == 2)
        assert robot.ask('scene', views=4, not_before=turned).views == 1
    assert robot.ask('scene', views=4, frame=REQUEST).status.code == Status.BAD_REQUEST
