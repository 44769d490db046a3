"""`auto` and `cuda` on machines whose driver or torch is absent or broken."""

import sys

import pytest

from support.pictures import make_frame
from triathlon_ros import Toolbox, inference
from triathlon_ros.errors import GpuFailure
from triathlon_ros.inference import devices
from triathlon_ros.inference.devices import create_engine, resolve_device


@pytest.fixture
def driver(monkeypatch):
    return lambda status: monkeypatch.setattr(devices, '_driver_status', lambda: status)


@pytest.mark.parametrize('status', [None, 100])
def test_a_machine_without_a_gpu_hears_nothing(backbone, driver, caplog, status):
    driver(status)
    assert 'because' not in create_engine('auto', backbone).description and not caplog.text
    with pytest.raises(GpuFailure, match=r'device is cuda, but .*NVIDIA driver'):
        create_engine('cuda', backbone)


def test_a_driver_that_fails_is_named(driver, caplog):
    driver(803)
    assert resolve_device('auto') == 'cpu' and 'CUDA error 803' in caplog.text


@pytest.mark.parametrize('error', ['ImportError', 'OSError', 'ValueError'])
def test_a_torch_that_fails_to_import(small_tasks, driver, monkeypatch, tmp_path, caplog, error):
    (tmp_path / 'torch.py').write_text(f'raise {error}("no libcudnn.so.8\\nmore advice")')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(inference, 'torch_engine', raising=False)
    for name in ('torch', 'triathlon_ros.inference.torch_engine'):
        monkeypatch.delitem(sys.modules, name, raising=False)
    driver(0)
    reason, task = f'{error}: no libcudnn.so.8', small_tasks / 'scene.safetensors'
    toolbox = Toolbox(task, 'auto')
    assert toolbox.classify_scene(make_frame()).hypotheses
    assert toolbox.engine.description.startswith('cpu')
    assert toolbox.engine.description.endswith(reason) and reason in caplog.text
    assert resolve_device('auto') == 'cpu'
    with pytest.raises(GpuFailure, match=f'{reason}$'):
        Toolbox(task, 'cuda')
