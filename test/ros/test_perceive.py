"""Several answers about one frame in one call, and the client's other verbs."""

import subprocess
import sys
from dataclasses import replace

import pytest

from support import wire
from support.live import Robot, as_ros, now
from support.pictures import make_frame
from support.tasks import make_detector
from triathlon_ros import Answer, Box, Intrinsics, Question, Toolbox, msg
from triathlon_ros.errors import BadInput, NoFrame, UnknownTask, Unrecognized
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import (
    question_message,
    recast,
    roi_message,
    status_name,
    time_from,
)
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.question import MAX_QUESTIONS
from triathlon_ros.tasks.task_file import write_task

FRAME, BOX = make_frame(), Box(90, 20, 60, 70)


@pytest.fixture(scope='module')
def tasks(backbone, small_tasks, tmp_path_factory):
    folder = tmp_path_factory.mktemp('detector')
    write_task(make_detector(backbone), folder / 'detect.safetensors')
    return [small_tasks, folder]


@pytest.fixture(scope='module')
def shared_robot(node, tasks):
    with Robot(node, tasks=tasks, max_frame_age=60) as robot:
        yield robot


@pytest.fixture
def client(node, robot):
    with TriathlonClient(node, f'{robot.namespace}/triathlon', timeout=20) as client:
        yield client


def perceive(robot, *questions, **fields):
    return robot.call(Perceive, 'perceive', questions=[*map(question_message, questions)], **fields)


def test_each_answer_is_the_single_service_s(robot, player):
    frame = now(FRAME)
    player.publish(as_ros(wire.camera(frame)))
    asked = [
        ('scene', {}),
        ('object', {'task': 'mugs'}),
        ('pose', {'roi': roi_message(BOX)}),
        ('object', {'roi': roi_message(Box(150, 0, 50, 50))}),
        ('object', {'min_score': 1.0}),
        ('detect', {'box_task': 'pose'}),
    ]
    questions = [msg.Question(kind=kind, **fields) for kind, fields in asked]
    reply = robot.call(Perceive, 'perceive', questions=questions, not_before=time_from(frame.stamp))
    assert status_name(reply) == 'OK' and stamp_of(reply) == frame.stamp
    statuses = ['OK', 'UNKNOWN_TASK', 'OK', 'BAD_REQUEST', 'UNRECOGNIZED', 'OK']
    assert [*map(status_name, reply.answers)] == statuses
    for (kind, fields), answer in zip(asked, reply.answers, strict=True):
        single = robot.ask(kind, **fields)
        assert recast(answer, type(single), header=single.header) == single
        assert not single.modality or single.header == answer.header


def test_a_question_that_needs_the_missing_depth_costs_no_other(robot):
    assert status_name(perceive(robot, Question('object'))) == 'NO_FRAME'
    with robot.player(topics={'color/image': 'color/image'}) as player:
        player.wait_for_listener()
        player.publish(as_ros(wire.camera(now(FRAME))))
        robot.until('OK', 'object')
        reply = perceive(robot, Question('scene'), Question('object'), Question('pose'))
    assert [*map(status_name, [reply, *reply.answers])] == ['OK', 'NO_FRAME', 'OK', 'NO_FRAME']
    assert 'depth/image' in reply.answers[0].status.message


@pytest.mark.parametrize('count', [0, MAX_QUESTIONS + 1])
def test_their_number_is_limited(robot, count):
    reply = perceive(robot, *[Question('scene')] * count)
    assert status_name(reply) == 'BAD_REQUEST' and str(MAX_QUESTIONS) in reply.status.message


def test_the_client_gives_the_toolbox_s_answers(client, tasks):
    intrinsics = Intrinsics(128, 128, 10, 10, (-0.2, 0.05, 0, 0, 0), cropped=True)
    frame = replace(FRAME, intrinsics=intrinsics)
    questions = [Question('pose', BOX), Question('pose', Box(-1, 0, 5, 5)), Question('mugs')]
    pose, negative, unknown = client.answer(frame, questions)
    assert pose.pose.position == Toolbox(tasks, 'cpu').answer(frame, questions)[0].pose.position
    assert isinstance(negative, BadInput) and isinstance(unknown, UnknownTask)
    assert isinstance(client.answer(None, [Question('scene')])[0], NoFrame)
    without = client.estimate_pose(BOX, frame=replace(FRAME, depth=None))
    assert isinstance(without, Answer) and without.position_fault == 'the frame has no depth'
    with pytest.raises(Unrecognized, match='below 1'):
        client.classify_scene(min_score=1, frame=FRAME)


def test_a_slip_in_one_call_is_named_and_spares_the_client(client):
    with pytest.raises(TypeError, match='not_befor'):
        client.answer(None, [Question('scene')], not_befor=3)
    with pytest.raises(BadInput, match='not_before'):
        client.classify_scene(not_before=3.0)
    with pytest.raises(BadInput, match="can't be sent"):
        client.load('caf\udce9')
    assert client.classify_scene(frame=FRAME).recognized


def test_the_client_lists_loads_and_unloads(client):
    assert client.tasks['pose'].labels == ['a', 'b', 'c']
    client.unload('detect')
    assert 'detect' not in client.tasks
    with pytest.raises(UnknownTask):
        client.unload('detect')
    assert client.load('detect') == client.tasks['detect']


@pytest.mark.parametrize('module', ['msg', 'srv', 'ros.client', 'ros.messages'])
def test_a_planner_and_the_ros2_command_need_none_of_our_requirements(module):
    absent = [
        'cv2',
        'PIL',
        'msgspec',
        'safetensors',
        'onnx',
        'onnxruntime',
        'huggingface_hub',
        'rosbags',
        'tqdm',
    ]
    program = (
        f'import sys; sys.modules.update(dict.fromkeys({absent})); import triathlon_ros.{module}; '
        'from triathlon_ros import Answer, Box, Frame, Question, TriathlonError'
    )
    result = subprocess.run([sys.executable, '-c', program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, '')
