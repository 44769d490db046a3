"""Teaching a running node, by the client and from a terminal."""

import re
import signal
import sys

import numpy as np
import pytest
from PIL import Image

from support.live import Robot, listening, now
from support.pictures import make_frame
from tools.harness.player import camera_messages
from triathlon_ros import Box, Frame
from triathlon_ros.errors import BadInput, Busy, NoFrame, UnknownTask
from triathlon_ros.fewshot.views import locked
from triathlon_ros.msg import Result
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.messages import frame_message

BOX = Box(20, 10, 110, 100)


def test_what_a_node_is_taught_outlives_a_kill(node, small_tasks, ros_home, cli, monkeypatch):
    parameters = {'teach_folder': '', 'stream_tasks': 'things', 'max_frame_age': 60}
    robot = Robot(node, tasks=small_tasks / 'object.safetensors', **parameters)
    name, mug, can = f'{robot.namespace}/triathlon', make_frame(1), make_frame(2)
    with robot.server, TriathlonClient(node, name, 30) as client, robot.player() as player:
        before = robot.ask('object', frame=frame_message(mug))
        with pytest.raises(NoFrame):
            client.teach('things', 'mug', BOX)
        with pytest.raises(BadInput, match=r'the frame in the request.*no detail'):
            client.teach('things', 'mug', BOX, frame=Frame(np.zeros_like(mug.color)))
        view = client.teach('things', 'mug', BOX, frame=mug)
        assert (view.task, view.views, view.box, view.frame_id) == ('things', 1, BOX, 'camera')
        assert np.array_equal(view.crop, mug.color[10:110, 20:130])
        assert client.classify_object(BOX, task='things', frame=mug).label == 'mug'

        # A lesson that waits for the folder holds up no answer, and changes no other task's.
        with locked(ros_home / 'triathlon/taught'):
            waiting = client.teach_async('others', 'can', BOX, frame=can)
            assert robot.ask('object', frame=frame_message(mug)) == before
            assert not waiting.done() and isinstance(waiting.exception(), Busy)

        player.wait_for_listener()
        player.publish(camera_messages(now(can)))
        robot.until('OK', 'object', task='things', min_score=1e-30)
        monkeypatch.setattr(sys.stdout, 'isatty', lambda: True)
        words = '--node', name, '--label', 'tin can', '--box', '0,0,160,120', '--pause', 0
        code, out, _ = cli('teach', *words, '--views', 2, '--crop', ros_home / 'crops.png')
        assert code == 0 and "'tin can' of the task 'things' has 2 views" in out
        assert len({*re.findall(r'38;5;(\d+)', out)}) > 8
        assert np.array_equal(Image.open(ros_home / 'crops.png'), np.hstack([can.color] * 2))
        with listening(robot, 'object', Result) as heard:
            player.publish(camera_messages(now(can)))
            assert heard().hypotheses[0].label == 'tin can'
        robot.server.stop(signal.SIGKILL)
    robot.close()

    assert (ros_home / 'triathlon/taught/things/tin can').is_dir()
    with Robot(node, tasks='', **parameters) as robot:
        name = f'{robot.namespace}/triathlon'
        with TriathlonClient(node, name, 30) as client:
            things = client.tasks['things']
            assert (things.taught_labels, [*things.taught_views]) == (['mug', 'tin can'], [1, 2])
            assert not things.is_default
            client.unload('things')
            assert client.load('things').labels == ['mug', 'tin can']
            assert client.classify_object(BOX, task='things', frame=mug).label == 'mug'
            assert client.forget('things', 'Tin Can').views == 2
            client.teach('places', 'stock room', kind='scene', frame=can)
            for label in ('Stock Room', 'mug'):
                code, out, _ = cli('teach', '--node', name, '--label', label, '--forget')
                assert code == 0 and 'the task is gone' in out
            with pytest.raises(UnknownTask):
                client.classify_object(BOX, task='things', frame=mug)


@pytest.mark.parametrize(
    ('words', 'cause'),
    [
        ('', 'give --label'),
        ('--forget', 'give --label'),
        ('photos --label mug', 'takes no SOURCE'),
        ('--label mug --kind pose --ply points', 'takes no SOURCE'),
        ('--label mug --crop mug', '.png or .jpg'),
        ('--label mug --node 1/', "a node's name"),
    ],
)
def test_the_command_says_what_is_wrong(cli, words, cause):
    code, _, errors = cli('teach', *words.split())
    assert code == 1 and cause in errors
