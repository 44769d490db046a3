"""The node with a camera that has a deep picture, none, or a trigger."""

import time
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip('embreex')

from support import wire
from support.live import Robot, as_ros, eventually, listening, now, streaming
from support.pictures import make_frame
from support.scenes import LENS, on_table
from triathlon_ros import Frame
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.msg import Result
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.ros.conversions import outcome_from, status_name, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.teach_meshes import taught_task


def test_a_camera_without_a_picture_gives_a_bare_mesh_s_pose(node, backbone, small_tasks, tmp_path):
    tugboat().export(tmp_path / 'boat.stl')
    task, boat = tmp_path / 'pose.safetensors', on_table(tugboat())
    write_task(taught_task(read_models(tmp_path), backbone.id), task)
    frame, names = (
        Frame(None, boat.frame.depth, LENS, 0, 'tof'),
        ['depth/camera_info', 'depth/image'],
    )
    with (
        Robot(node, tasks=f'{task},{small_tasks / "scene.safetensors"}') as robot,
        robot.player(topics={name: name for name in names}) as player,
        streaming(player, lambda: wire.camera(now(frame)), period=0.1),
        listening(robot, 'pose', Result) as take,
    ):
        heard = eventually(take, lambda each: status_name(each) == 'OK')
        for reply in (
            heard,
            robot.until('OK', 'pose'),
            robot.ask('pose', frame=frame_message(frame)),
        ):
            assert reply.header.frame_id == 'tof' and boat.error(outcome_from(reply).pose) < 0.003
        for status, fields in {
            'NO_FRAME': {},
            'BAD_REQUEST': {'frame': frame_message(frame)},
        }.items():
            reply = robot.ask('scene', **fields)
            assert status_name(reply) == status and 'needs a picture' in reply.status.message


def test_a_mono16_picture_is_answered(robot, player, toolbox):
    frame = now(make_frame())
    messages, counts = wire.camera(frame), frame.color[..., 1] * np.uint16(4)
    messages['color/image'] = wire.raw(counts, 'mono16', messages['color/image'].header)
    answer = outcome_from(robot.show(player, messages))
    assert (
        answer.recognized
        and answer.label == toolbox.classify_scene(replace(frame, color=counts)).label
    )


def test_a_triggered_camera_s_old_frame_is_stale_and_not_missing(robot, player):
    before = time_from(time.time_ns())
    player.publish(as_ros(wire.camera(now(make_frame()))))
    robot.until('STALE_FRAME')
    reply = robot.ask('scene', not_before=before)
    assert status_name(reply) == 'STALE_FRAME' and 'not_before' not in reply.status.message
    assert 'raise max_frame_age if it is triggered' in reply.status.message
