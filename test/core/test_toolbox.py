import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import triathlon_ros
from support.pictures import make_frame
from support.tasks import make_task
from triathlon_ros import Box, Frame, Toolbox
from triathlon_ros.errors import (
    BadInput,
    BadTaskFile,
    MissingDepth,
    MissingIntrinsics,
    TriathlonError,
    UnknownTask,
)
from triathlon_ros.tasks.catalog import find_task_within
from triathlon_ros.tasks.task import Calibration
from triathlon_ros.tasks.task_file import write_task

FRAME = make_frame(stamp=7, frame_id='eye')


@pytest.fixture(scope='module')
def toolbox(small_tasks):
    return Toolbox(small_tasks, 'cpu')


def test_an_answer_names_its_image_and_is_ordered(toolbox):
    answer = toolbox.classify_scene(FRAME)
    assert (answer.task, answer.modality, answer.stamp, answer.frame_id) == (
        'scene',
        'rgbd',
        7,
        'eye',
    )
    values = [hypothesis.score for hypothesis in answer.hypotheses]
    assert values == sorted(values, reverse=True) and 0 < sum(values) < 1


def test_interleaved_calls_equal_isolated_ones(toolbox, small_tasks):
    frames = [make_frame(seed) for seed in range(4)]
    isolated = {}
    for name in toolbox.tasks:
        alone = Toolbox(small_tasks / f'{name}.safetensors', 'cpu')
        isolated |= {(name, i): alone.ask(name, frame) for i, frame in enumerate(frames)}
    calls = sorted(isolated, key=lambda call: call[1]) * 3
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda call: toolbox.ask(call[0], frames[call[1]]), calls))
    assert answers == [isolated[call] for call in calls]
    assert len({answer.hypotheses for answer in answers}) == len(isolated)


def test_loading_replacing_and_unloading_leave_other_tasks_bit_identical(
    backbone, small_tasks, tmp_path
):
    toolbox, path = Toolbox(small_tasks / 'object.safetensors', 'cpu'), tmp_path / 'new.safetensors'
    before, versions = toolbox.classify_object(FRAME), []
    for seed in (5, 6):
        write_task(make_task(backbone, seed=seed), path)
        toolbox.load(path)
        versions.append(toolbox.ask('new', FRAME))
        assert toolbox.classify_object(FRAME) == before
    path.write_bytes(b'junk')
    with pytest.raises(BadTaskFile):
        toolbox.load(path)
    assert versions[0] != versions[1] == toolbox.ask('new', FRAME)
    toolbox.unload('object')
    with pytest.raises(UnknownTask, match='no default object task'):
        toolbox.classify_object(FRAME)


def test_a_load_never_changes_what_a_default_call_means(small_tasks, tmp_path):
    toolbox = Toolbox([small_tasks, 'imagenet'], 'cpu')
    toolbox.unload('object')
    toolbox.load('imagenet')
    assert 'object' not in toolbox.defaults
    with pytest.raises(TriathlonError, match='of kind pose'):
        toolbox.load(shutil.copy(small_tasks / 'pose.safetensors', tmp_path / 'scene.safetensors'))
    assert toolbox.classify_scene(FRAME).hypotheses


def test_a_wrong_question_names_its_fault(toolbox):
    with pytest.raises(UnknownTask, match=r"'mug'.*scene"):
        toolbox.classify_object(FRAME, task='mug')
    with pytest.raises(UnknownTask, match='of kind scene'):
        toolbox.classify_object(FRAME, task='scene')
    with pytest.raises(BadInput, match='takes no box'):
        toolbox.ask('scene', FRAME, Box(0, 0, 9, 9))
    with pytest.raises(BadInput, match='not from depth'):
        toolbox.ask('object', FRAME, modality='depth')
    with pytest.raises(MissingIntrinsics):
        toolbox.estimate_pose(Frame(FRAME.color))


@pytest.mark.parametrize('depth', [None, np.zeros((120, 160)), FRAME.depth * 1000])
def test_missing_depth_is_never_made_up(toolbox, depth):
    with pytest.raises(MissingDepth, match='needs depth'):
        toolbox.classify_scene(Frame(FRAME.color, depth))


@pytest.mark.parametrize('level', [0, 255])
def test_a_blank_camera_is_recognised_by_no_task(toolbox, level):
    for name in toolbox.tasks:
        answer = toolbox.ask(name, replace(FRAME, color=np.full_like(FRAME.color, level)))
        assert answer.label is None and 'covered' in answer.refusal
        assert answer.hypotheses[0].score == 0


def test_a_low_score_is_refused_with_its_hypotheses(backbone, tmp_path):
    task = make_task(backbone)
    info = replace(task.info, calibration={'rgb': Calibration(min_score=0.99)})
    write_task(replace(task, info=info), tmp_path / 'picky.safetensors')
    answer = Toolbox(tmp_path, 'cpu').classify_object(FRAME)
    assert not answer.recognized and len(answer.hypotheses) == 3


def test_two_files_may_not_share_a_name(small_tasks):
    with pytest.raises(BadInput, match="both be the task 'scene'"):
        Toolbox([small_tasks, 'scene'])


def test_a_remote_caller_reaches_only_the_task_folders(tmp_path):
    inside, secret = tmp_path / 'tasks', tmp_path / 'tasks2/secret.safetensors'
    for file in (inside / 'mine.safetensors', secret):
        file.parent.mkdir()
        file.touch()
    (inside / 'link.safetensors').symlink_to(secret)
    for entry in ('mine', 'mine.safetensors', str(inside / 'mine.safetensors')):
        assert find_task_within(entry, [inside]).samefile(inside / 'mine.safetensors')
    for entry in (str(secret), '../tasks2/secret', 'link', 'absent', '', 'a\0b', 'a' * 5000):
        with pytest.raises(UnknownTask, match='task folder'):
            find_task_within(entry, [inside])


def test_serving_on_a_cpu_imports_neither_torch_nor_ros():
    program = """
import sys, numpy
from triathlon_ros import Frame, Toolbox
import triathlon_ros.cli.predict
noise = numpy.random.default_rng(0).integers(0, 256, (24, 32, 3), 'u1')
assert Toolbox('imagenet', 'cpu').classify_object(Frame(noise)).hypotheses
print([name for name in ('torch', 'rclpy') if name in sys.modules])
"""
    folder = Path(triathlon_ros.__file__).parents[1]
    assert subprocess.check_output([sys.executable, '-c', program], cwd=folder).strip() == b'[]'
