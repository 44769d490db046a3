"""What can be checked of a Jetson and of RViz without either. scripts/aarch64 does the rest."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement

from triathlon_ros import Toolbox
from triathlon_ros.errors import BadInput

ROOT = Path(__file__).parents[2]


def allowed(file, name, versions, **environment):
    lines = [line for line in (ROOT / file).read_text().splitlines() if line.startswith(name)]
    (wanted,) = (
        each
        for each in map(Requirement, lines)
        if not each.marker or each.marker.evaluate(environment)
    )
    return list(wanted.specifier.filter(versions))


@pytest.mark.parametrize(
    ('machine', 'python', 'expected'),
    [
        ('aarch64', '3.10', ['1.18.1']),
        ('aarch64', '3.12', ['1.27.0']),
        ('x86_64', '3.10', ['1.18.1', '1.19.0', '1.26.0', '1.27.0']),
    ],
)
def test_a_jetson_gets_no_onnxruntime_that_aborts(machine, python, expected):
    versions = ['1.18.1', '1.19.0', '1.26.0', '1.27.0']
    environment = {'platform_machine': machine, 'python_version': python}
    assert allowed('requirements.txt', 'onnxruntime', versions, **environment) == expected


def test_humble_gets_an_import_linter_that_runs_on_its_python():
    file, versions = 'scripts/requirements/development.txt', ['2.15', '2.18']
    assert allowed(file, 'import-linter', versions, python_version='3.10') == ['2.15']


def test_an_onnxruntime_that_would_abort_is_refused_with_the_remedy(monkeypatch, tmp_path):
    (tmp_path / 'onnxruntime.py').write_text('import os; os.abort()')
    monkeypatch.setenv('PYTHONPATH', str(tmp_path))
    monkeypatch.delitem(sys.modules, 'onnxruntime', raising=False)
    monkeypatch.setattr('platform.machine', lambda: 'aarch64')
    cores, sysconf = {'SC_NPROCESSORS_ONLN': 8, 'SC_NPROCESSORS_CONF': 12}, os.sysconf
    monkeypatch.setattr(os, 'sysconf', lambda name: cores.get(name) or sysconf(name))
    with pytest.raises(BadInput, match=r'cores offline.*pip install -r .*requirements\.txt'):
        Toolbox([], 'cpu')


def test_rviz_shows_the_optical_frame_as_the_camera_sees_it():
    config = yaml.safe_load((ROOT / 'config/triathlon.rviz').read_text())
    view = config['Visualization Manager']['Views']['Current']
    yaw, pitch = view['Yaw'], view['Pitch']
    # RViz's orbit view stands on a sphere around its focal point, and keeps z up.
    forward = -np.array([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    assert [right, np.cross(forward, right), forward] == pytest.approx(np.eye(3), abs=0.1)
