"""`triathlon speed` runs and adds up. Its targets are benchmark results, and no test's business."""

import json

import pytest

from tools.speed import commands, cpu_passes, finding, poses, subjects, training_step
from tools.speed.node import rounds
from triathlon_ros.inference import onnx_engine


def test_each_section_reports_ratios_of_its_own_times(cli, monkeypatch):
    monkeypatch.setattr(onnx_engine, 'MAX_THREADS', 1)  # The other suites run beside this one.
    monkeypatch.setattr(cpu_passes, 'SIDES', [64])
    monkeypatch.setattr(cpu_passes, 'MANY_TASKS', 2)
    monkeypatch.setattr(training_step, 'SIDE', 32)
    monkeypatch.setattr(subjects, 'SIZES', [(160, 120), (320, 240)])
    monkeypatch.setattr(subjects, 'MANY_BOXES', 2)
    monkeypatch.setattr(rounds, 'CALLS_A_TURN', 2)
    sections = 'passes', 'node', 'training'
    code, out, errors = cli('speed', '--json', '--turns', 1, '--device', 'cpu', '--only', *sections)
    assert code == 0, errors
    passes, node, training = ({f['name']: f for f in json.loads(out)[name]} for name in sections)
    for figures, ratio, above, below in [
        (
            passes,
            '64 px: speed in int8, over ONNX Runtime',
            '64 px: dedicated ONNX Runtime',
            '64 px: ours, int8',
        ),
        (
            node,
            'speed of a round, over those',
            'six 224 px passes in PyTorch',
            'a round at 160x120, p50',
        ),
        (node, '2 boxes, over one', '2 boxes', 'one box'),
        (training, 'time of bat, over finetune', 'bat', 'finetune'),
    ]:
        expected = figures[above]['value'] / figures[below]['value']
        assert figures[ratio]['value'] == pytest.approx(expected, rel=0.01)
    assert (
        node['resident']['value'] < node['resident with a dedicated fp32 session a stream']['value']
    )


def test_the_pose_section_times_poses_that_are_right(cli, monkeypatch):
    pytest.importorskip('embreex')
    monkeypatch.setattr(poses, 'MESHES', 3)
    monkeypatch.setattr(poses, 'IN_A_SCENE', 3)
    code, out, errors = cli('speed', '--json', '--turns', 1, '--device', 'cpu', '--only', 'pose')
    assert code == 0, errors
    figures = {figure['name']: figure['value'] for figure in json.loads(out)['pose']}
    ratio = figures['a pose among 3 meshes, without a label'] / figures[poses.LABELLED]
    assert figures['time without a label, over with'] == pytest.approx(ratio, rel=0.01)
    assert figures[f'{poses.LABELLED}: right'] > 50
    assert (poses.PEER in figures) != ('Open3D is left out' in errors)


def test_finding_gives_the_same_in_python_and_on_the_node(cli, monkeypatch):
    pytest.importorskip('embreex')
    monkeypatch.setattr(poses, 'MESHES', 2)
    monkeypatch.setattr(poses, 'IN_A_SCENE', 2)
    monkeypatch.setattr(finding, 'SCENES', 1)
    sections = 'tabletop', 'search', 'search-node'
    code, out, errors = cli('speed', '--json', '--turns', 1, '--device', 'cpu', '--only', *sections)
    assert code == 0, errors
    table, here, node = ({f['name']: f['value'] for f in json.loads(out)[n]} for n in sections)
    assert table['things found in it'] >= 1 and table['a 640x480 frame'] > 0
    share = 'all 2 meshes: reported, of those in view'
    assert here[share] == node[share] > 0


def test_the_teaching_section_runs(cli, monkeypatch):
    pytest.importorskip('embreex')
    from tools.speed import teaching

    for name, count in (('MANY', 6), ('VIEWS', 1)):
        monkeypatch.setattr(teaching, name, count)
    for name in ('PHOTO_LABELS', 'PHOTOS'):
        monkeypatch.setattr(commands, name, 2)
    monkeypatch.setattr(teaching, 'CALLS_A_TURN', 1)
    words = '--turns', 1, '--device', 'cpu', '--only', 'teaching'
    code, out, errors = cli('speed', '--json', *words)
    assert code == 0, errors
    figures = {figure['name']: figure['value'] for figure in json.loads(out)['teaching']}
    many, few = (figures[f'an answer, {count} labels of 1 views'] for count in (6, 5))
    assert figures['an answer with 6 labels, over 5'] == pytest.approx(many / few, rel=0.01)
