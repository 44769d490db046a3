"""Whatever some callers ask, the node answers others, and stops what nobody waits for."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip('embreex')

from diagnostic_msgs.msg import DiagnosticArray

from support import scenes, wire
from support.live import Robot, eventually, listening, now, streaming
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.msg import Detections, Question, Result
from triathlon_ros.ros.conversions import SERVICES, status_name
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.teach_meshes import taught_task

FRAME = replace(scenes.on_table(scenes.mug()).frame, frame_id='camera')
SEARCH = Question(task='mugs', kind='detect')
SEARCHES = [Question(task='mugs', kind='detect', min_score=0.5 + n / 1000) for n in range(128)]
# Seconds: three times what the manual promises, for a machine that has other work.
QUICK = 3


@pytest.fixture(scope='module')
def loaded(node, backbone, small_tasks, tmp_path_factory):
    """It has a task of 21 meshes, and a camera."""
    folder = tmp_path_factory.mktemp('mugs')
    scenes.mug().export(folder / 'mug.ply')
    task, labels = taught_task(read_models(folder), backbone.id), tuple('abcdefghijklmnopqrstu')
    info = replace(task.info, labels=labels, symmetries={})
    task = replace(task, info=info, surfaces=dict.fromkeys(labels, task.surfaces['mug']))
    write_task(task, file := folder / 'mugs.safetensors')
    tasks = [small_tasks / 'object.safetensors', file]
    with Robot(node, tasks=tasks, max_frame_age=30) as robot, robot.player() as player:
        player.wait_for_listener()
        with streaming(player, lambda: wire.camera(now(FRAME)), period=0.2):
            robot.until('OK', 'object')
            yield robot


def is_idle(robot):
    def seconds():
        fields = Path(f'/proc/{robot.server.process.pid}/stat').read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf('SC_CLK_TCK')

    before = seconds()
    time.sleep(0.5)
    return seconds() - before < 0.1


def assert_answers_quickly(robot):
    start = time.monotonic()
    assert status_name(robot.ask('object')) == 'OK' and time.monotonic() - start < QUICK


def test_equal_questions_are_answered_once(loaded):
    answers = loaded.call(Perceive, 'perceive', questions=[SEARCH] * 127 + [Question()]).answers
    assert status_name(answers[0]) in ('OK', 'UNRECOGNIZED') and answers[:127] == [answers[0]] * 127
    assert status_name(answers[127]) == 'UNKNOWN_TASK'


def test_a_long_call_holds_up_nothing_and_gives_what_it_has_at_its_deadline(node, loaded):
    heard = []
    listener = node.create_subscription(
        DiagnosticArray, '/diagnostics', lambda m: heard.extend(m.status), 10
    )
    long = loaded.start(Perceive, 'perceive', questions=SEARCHES)
    with listening(loaded, 'object', Result) as take:
        for _ in range(4):
            assert_answers_quickly(loaded)
            assert status_name(take()) == 'OK'
    assert not long.done()
    first, *_, last = long.result().answers
    assert first.modality and status_name(last) == 'FAILED' and '10 s' in last.status.message
    eventually(lambda: any('did not finish in 10 s' in each.message for each in heard))
    node.destroy_subscription(listener)
    eventually(lambda: is_idle(loaded), timeout=QUICK)


def test_a_queue_of_searches_shuts_nobody_out_and_ends_with_a_deactivation(loaded):
    calls = [loaded.start(*SERVICES['detect'], task='mugs') for _ in range(24)]
    assert status_name(calls[-1].result()) == 'BUSY'
    assert_answers_quickly(loaded)
    with listening(loaded, 'tracked', Detections) as take:
        assert 'still running' in take().status.message
        assert loaded.transition('deactivate')
        assert status_name(calls[15].result()) == 'NOT_ACTIVE'
        eventually(lambda: is_idle(loaded), timeout=QUICK)
    assert loaded.transition('activate')
    loaded.until('OK', 'object')


def test_a_signal_ends_long_work(loaded):
    """The last test, since it ends the node."""
    long = loaded.start(Perceive, 'perceive', questions=SEARCHES)
    eventually(lambda: not is_idle(loaded))
    start = time.monotonic()
    assert loaded.server.stop(signal.SIGTERM) == 0 and time.monotonic() - start < QUICK
    assert status_name(long.result()) == 'NOT_ACTIVE' and 'Traceback' not in loaded.server.log
