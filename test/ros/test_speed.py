"""`scripts/speed` runs and adds up. Its targets are benchmark results, and no test's business."""

import json

import pytest
import torch

from speed import answers, networks, node, scenes
from speed.__main__ import main
from triathlon_ros.inference import onnx_engine


@pytest.fixture
def measure(capsys, monkeypatch):
    """Runs cases once, and gives each one's values by name."""
    monkeypatch.setattr(onnx_engine, 'MAX_THREADS', 1)  # The other suites run beside this one.
    threads = torch.get_num_threads()

    def run(*cases):
        main(['--json', '--turns', '1', '--device', 'cpu', '--only', *cases])
        facts = json.loads(capsys.readouterr().out)
        return [{figure['name']: figure['value'] for figure in facts[case]} for case in cases]

    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def few_meshes(monkeypatch):
    pytest.importorskip('embreex')
    monkeypatch.setattr(scenes, 'MESHES', 3)
    monkeypatch.setattr(scenes, 'IN_A_SCENE', 3)


def has_ratio(figures, above, below, heading=''):
    expected = figures[heading + above] / figures[heading + below]
    return figures[f'{heading}{above} / {below}'] == pytest.approx(expected, rel=0.01)


def test_each_case_reports_ratios_of_its_own_times(measure, monkeypatch):
    monkeypatch.setattr(networks, 'SIDES', [64])
    monkeypatch.setattr(networks, 'MANY_TASKS', 2)
    monkeypatch.setattr(networks, 'TRAINING_SIDE', 32)
    monkeypatch.setattr(node, 'SIZES', {'small': (160, 120), 'large': (320, 240)})
    monkeypatch.setattr(node, 'MANY_BOXES', 2)
    monkeypatch.setattr(node, 'ROUNDS_A_TURN', 2)
    passes, rounds, training = measure('passes', 'node', 'training')
    assert has_ratio(passes, 'ONNX Runtime', 'ours, int8', '64 px: ')
    assert has_ratio(rounds, 'six passes in PyTorch', 'a round at small')
    assert has_ratio(rounds, '2 boxes', 'one box')
    assert has_ratio(training, 'bat', 'finetune')
    assert rounds['resident'] < rounds['resident in fp32']


def test_the_poses_that_are_timed_are_right(measure, few_meshes):
    (figures,) = measure('pose')
    assert has_ratio(figures, 'without', 'with a label')
    assert figures['with a label: right'] > 50


def test_finding_gives_the_same_in_python_and_on_the_node(measure, few_meshes, monkeypatch):
    monkeypatch.setattr(answers, 'SCENES', 1)
    table, here, on_node = measure('tabletop', 'search', 'search-node')
    assert table['objects found in it'] >= 1 and table['a frame'] > 0
    share = 'all meshes: reported, of those in view'
    assert here[share] == on_node[share] > 0


def test_teaching_is_timed_in_python_and_on_the_node(measure, monkeypatch):
    pytest.importorskip('embreex')
    monkeypatch.setattr(answers, 'MANY_LABELS', 6)
    monkeypatch.setattr(answers, 'VIEWS', 1)
    here, on_node = measure('teaching', 'teaching-node')
    assert has_ratio(here, 'an answer, 6 labels', 'an answer, 5 labels')
    assert on_node['a view'] > 0
