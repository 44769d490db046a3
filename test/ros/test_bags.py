"""Recorded bags, played into a node in another process."""

from dataclasses import replace

import pytest

from support import wire
from support.bags import FIXTURES, START, disc_frames, write_bag
from support.live import Robot
from support.tasks import scores
from tools.harness.bag_player import BagPlayer
from triathlon_ros import Intrinsics, Question, Toolbox
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.frames.frame import nanoseconds, stamp_of
from triathlon_ros.ros.conversions import roi_message, status_name, time_from


def moments_of(robot, path, last_input='depth/image'):
    """Plays a bag, and pauses after each message of `last_input` to give its colour's stamp."""
    with BagPlayer(robot.node, robot.namespace, CameraBag(path)) as player:
        player.wait_for_listener()
        for name, message in player.play():
            if name == 'color/image':
                stamp = message.header.stamp
            if name == last_input:
                yield time_from(nanoseconds(stamp))


@pytest.mark.parametrize('storage', ['committed', 'sqlite3'])
def test_the_project_s_own_bag(robot, toolbox, tmp_path, storage):
    path, frames = FIXTURES / 'discs', disc_frames()
    if storage == 'sqlite3':
        path = write_bag(tmp_path / 'bag', [wire.camera(frame) for frame in frames], storage)
    for frame, stamp in zip(frames, moments_of(robot, path), strict=True):
        for kind in ('scene', 'object', 'pose'):
            reply = robot.ask(kind, not_before=stamp)
            assert (status_name(reply), stamp_of(reply)) == ('OK', frame.stamp)
            assert scores(reply) == pytest.approx(scores(toolbox.ask(kind, frame)), abs=0.02)


@pytest.fixture(scope='module')
def shipped(node, data):
    with Robot(node, max_frame_age=5, frame_timeout=10) as robot:
        yield robot, Toolbox(device='cpu')


@pytest.mark.parametrize(
    ('kind', 'folder', 'storage'),
    [
        ('scene', 'nyuv2', 'mcap'),
        ('object', 'nyuv2', 'sqlite3'),
        ('pose', 'linemod_crops', 'mcap'),
        ('pose', 'lmo_frames', 'sqlite3'),
    ],
)
def test_the_node_gives_eval_s_answers_on_test_frames(
    shipped, data, tmp_path, kind, folder, storage
):
    robot, toolbox = shipped
    robot.forget_camera()
    samples = read_dataset(data / folder, kind).test
    samples = samples[:: len(samples) // 12]
    frames = [replace(s.source.load(), stamp=START + i * 10**9) for i, s in enumerate(samples)]
    if kind == 'pose':
        moments = [
            {'color/camera_info': wire.info_message(f), 'color/image': wire.color_message(f)}
            for f in frames
        ]
    else:
        moments = [
            {'color/image': wire.color_message(f, 'bgr8'), 'depth/image': wire.depth_message(f)}
            for f in frames
        ]
    stamps = moments_of(robot, write_bag(tmp_path / 'bag', moments, storage), [*moments[0]][-1])
    outcomes = evaluate(Experiment(toolbox, Question(kind)), samples).matches
    for sample, frame, outcome, stamp in zip(samples, frames, outcomes, stamps, strict=True):
        fields = {'roi': roi_message(sample.box_in(frame))} if sample.box else {}
        reply = robot.ask(kind, not_before=stamp, **fields)
        assert scores(reply) == pytest.approx(scores(outcome.answer), abs=1e-6)
        assert status_name(reply) == ('UNRECOGNIZED' if outcome.refused else 'OK')
        if kind == 'pose':
            orientation = [getattr(reply.orientation, axis) for axis in 'xyzw']
            assert orientation == pytest.approx(outcome.answer.pose.orientation)


def test_a_kinect_s_unequal_stamps(shipped, data, tmp_path):
    robot, _ = shipped
    robot.forget_camera()
    folder, moments = data / 'recordings/tum_fr1_desk', []
    for files in zip(
        *(sorted((folder / name).iterdir()) for name in ('rgb', 'depth')), strict=True
    ):
        frame = ImageFiles(*files, Intrinsics(517.3, 516.5, 318.6, 255.3), 1 / 5000).load()
        color, depth = (int(file.stem.replace('.', '')) * 1000 for file in files)
        moments.append(wire.camera(replace(frame, stamp=color), 'rgb8', '32FC1', depth - color))
    bag = write_bag(tmp_path / 'bag', moments)
    labels = [
        robot.ask('scene', not_before=stamp).hypotheses[0].label for stamp in moments_of(robot, bag)
    ]
    assert len(labels) == 9 and set(labels) <= {'office', 'home_office', 'other', 'classroom'}


@pytest.mark.parametrize(
    ('parameters', 'status', 'cause'),
    [
        ({}, 'NO_FRAME', '+0.102 s'),
        ({'max_skew': 0.15}, 'BAD_FRAME', 'align_depth.enable:=true'),
        ({'max_skew': 0.15, 'depth_to_color': '0.0143,0,0,0,0,0,1'}, 'OK', ''),
    ],
)
def test_a_real_d435_without_alignment(node, small_tasks, data, parameters, status, cause):
    with Robot(node, tasks=small_tasks, max_frame_age=10, **parameters) as robot:
        list(moments_of(robot, data / 'recordings/realsense_d435.bag', 'color/image'))
        assert cause in robot.until(status).status.message
