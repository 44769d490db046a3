from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from support.bags import FIXTURES
from support.pictures import make_frame
from support.scenes import on_table
from support.tasks import make_task, scores
from triathlon_ros import Box, Toolbox
from triathlon_ros.errors import BadTaskFile
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks import task_file
from triathlon_ros.tasks.backbone import BackboneId
from triathlon_ros.tasks.task import Head
from triathlon_ros.tasks.task_file import read_task, write_task


@pytest.fixture(scope='module')
def task(backbone):
    return make_task(backbone, 'scene', 'rgbd', labels=('café', 'b "c"'), masks=1)


def same(one, other):
    tensors, others = one.tensors(), other.tensors()
    equal = all(np.array_equal(tensors[name], others[name]) for name in tensors)
    return one.info == other.info and tensors.keys() == others.keys() and equal


def test_round_trip_under_the_file_s_name(task, tmp_path):
    write_task(task, tmp_path / 'rooms.safetensors')
    read = read_task(tmp_path / 'rooms.safetensors')
    assert read.name == 'rooms' and same(read, task)
    assert [path.name for path in tmp_path.iterdir()] == ['rooms.safetensors']


@given(place=st.one_of(st.integers(0, 1600), st.integers(0, 14_000)), bit=st.integers(0, 8))
def test_a_flipped_bit_or_a_cut_never_passes_as_another_task(task, tmp_path, place, bit):
    path = tmp_path / 'hurt.safetensors'
    write_task(task, path)
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit & 255
    path.write_bytes(data if bit < 8 else data[:place])
    try:
        assert same(read_task(path), task)
    except BadTaskFile as error:
        assert 'hurt.safetensors' in str(error)


@given(st.binary(max_size=200))
def test_any_other_bytes_are_refused_by_name(tmp_path, data):
    (tmp_path / 'junk.safetensors').write_bytes(data)
    with pytest.raises(BadTaskFile, match=r'junk\.safetensors'):
        read_task(tmp_path / 'junk.safetensors')


def test_other_weights_are_not_a_task(tmp_path):
    safetensors.numpy.save_file({'w': np.zeros(3)}, tmp_path / 'model.safetensors')
    with pytest.raises(BadTaskFile, match='not a task file'):
        read_task(tmp_path / 'model.safetensors')


def test_a_later_format_asks_for_an_upgrade(task, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(task_file, 'WITHOUT_SURFACES', 99)
        write_task(task, tmp_path / 'new.safetensors')
    with pytest.raises(BadTaskFile, match=r'version 99.*upgrade'):
        read_task(tmp_path / 'new.safetensors')


def test_a_task_that_does_not_hold_together_never_replaces_a_file(task, tmp_path):
    path, head = tmp_path / 'kept.safetensors', task.heads['rgbd']
    write_task(task, path)
    for fault, cause in [
        ({'heads': {'rgbd': Head(head.weight[1:], head.bias)}}, 'shapes'),
        ({'heads': {'rgbd': Head(head.weight * np.nan, head.bias)}}, 'finite'),
        ({'streams': {'rgb': {'conv1.mask': np.zeros(3, np.uint8)}, 'depth': {}}}, 'conv1.mask'),
    ]:
        with pytest.raises(ValueError, match=cause):
            write_task(replace(task, **fault), path)
    assert same(read_task(path), task)


def test_a_task_for_another_backbone_is_refused_by_name(task, tmp_path):
    info = replace(task.info, backbone=BackboneId('other/resnet', '0' * 64))
    write_task(replace(task, info=info), tmp_path / 'alien.safetensors')
    with pytest.raises(BadTaskFile, match=r"'alien'.*other/resnet"):
        Toolbox(tmp_path / 'alien.safetensors', 'cpu')


def test_a_file_of_format_1_still_gives_its_answer():
    """The fixture is never remade: files that users have must open in every later release."""
    toolbox = Toolbox(FIXTURES / 'format_1.safetensors', 'cpu')
    answer = toolbox.estimate_pose(make_frame(), Box(70, 30, 80, 60))
    assert scores(answer) == pytest.approx({'a': 0.4254}, abs=2e-3)
    assert answer.pose.orientation == pytest.approx((-0.0906, 0.9823, -0.1629, 0.0165), abs=5e-3)


def test_a_file_of_format_2_still_gives_its_answer():
    """With int8 and hallucination. This fixture is never remade either."""
    toolbox = Toolbox(FIXTURES / 'format_2.safetensors', 'cpu')
    answer = toolbox.classify_scene(replace(make_frame(), depth=None))
    assert scores(answer) == pytest.approx({'b': 0.584, 'c': 0.102, 'a': 0.061}, abs=0.01)


def test_a_file_of_format_3_still_gives_its_answer():
    """With a pyramid. Nor is this fixture ever remade."""
    best = (
        Toolbox(FIXTURES / 'format_3.safetensors', 'cpu')
        .detect_objects(make_frame(), min_score=0.001)
        .detections[0]
    )
    assert (best.label, best.box) == ('b', Box(62, 76, 76, 44))
    assert best.score == pytest.approx(0.4885, abs=1e-3)


def test_a_file_of_format_4_still_gives_its_answer():
    """With a surface, and no network. It is never remade."""
    pytest.importorskip('embreex')
    seen = on_table(tugboat())
    answer = Toolbox(FIXTURES / 'format_4.safetensors', 'cpu').estimate_pose(seen.frame, seen.box)
    assert answer.label == 'tugboat' and seen.error(answer.pose) < 0.003
