"""A GPU that fails after torch has imported. The torch engine on a CPU stands in for it."""

import numpy as np
import pytest
import torch

from triathlon_ros.errors import GpuFailure, TriathlonError
from triathlon_ros.inference import devices, torch_engine
from triathlon_ros.inference.devices import create_engine, resolve_device
from triathlon_ros.inference.torch_engine import Slot, TorchEngine

IMAGE = np.random.default_rng(0).standard_normal((3, 32, 32), np.float32)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(devices, '_driver_status', lambda: 0)
    monkeypatch.setattr(torch_engine, 'check_kernels', lambda: None)
    monkeypatch.setattr(torch_engine, 'TorchEngine', lambda base, _, half: TorchEngine(base, 'cpu'))


def out_of_memory(*_):
    raise torch.cuda.OutOfMemoryError('CUDA out of memory')


def not_finite(slot):
    slot._body.fill_(torch.nan)


@pytest.mark.skipif(torch.cuda.is_available(), reason='this GPU works')
def test_a_gpu_that_is_available_but_runs_no_kernel(monkeypatch, caplog):
    monkeypatch.setattr(devices, '_driver_status', lambda: 0)
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    assert resolve_device('auto') == 'cpu' and 'because PyTorch fails' in caplog.text


@pytest.mark.parametrize(
    ('fold', 'reason'),
    [(lambda slot: None, 'is wrong'), (not_finite, 'is wrong'), (out_of_memory, 'out of memory')],
)
def test_a_gpu_that_fails_its_test_pass(backbone, stand_in, monkeypatch, caplog, fold, reason):
    monkeypatch.setattr(Slot, 'fold', fold)
    description = create_engine('auto', backbone).description
    assert 'ONNX Runtime' in description and reason in description and reason in caplog.text
    with pytest.raises(GpuFailure, match=reason):
        create_engine('cuda', backbone)


@pytest.mark.parametrize('step', ['load', 'run'])
def test_a_gpu_that_runs_out_of_memory_later(backbone, stand_in, monkeypatch, caplog, step):
    engine, strict = create_engine('auto', backbone), create_engine('cuda', backbone)
    first = engine.load({}, (32, 32))
    [before] = engine.run([first], [IMAGE])
    assert 'PyTorch' in engine.description and not caplog.text
    monkeypatch.setattr(TorchEngine, step, out_of_memory)
    for after in engine.run([first, engine.load({}, (32, 32))], [IMAGE] * 2):
        np.testing.assert_allclose(after, before, atol=1e-3)
    assert 'ONNX Runtime' in engine.description and caplog.text.count('out of memory') == 1
    with pytest.raises(TriathlonError, match=r'device is cuda, but .*out of memory'):
        strict.run([strict.load({}, (32, 32))], [IMAGE])
