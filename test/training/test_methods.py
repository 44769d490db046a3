"""The contract that every method keeps. A new file in methods/ is held to it too."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from support.tasks import make_task
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.torch_engine import TorchEngine
from triathlon_ros.methods import method_class, method_names
from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import CONVS
from triathlon_ros.tasks.task_file import read_task, write_task
from triathlon_ros.training.network import AdaptedStream

IMAGES = torch.randn(6, 3, 48, 64, generator=torch.Generator().manual_seed(0))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='there is no GPU')
ENGINES = [
    pytest.param(OnnxEngine, 1e-3, id='onnx'),
    pytest.param(partial(TorchEngine, device='cpu'), 1e-3, id='torch'),
    pytest.param(partial(TorchEngine, device='cuda'), 2e-2, id='cuda', marks=needs_gpu),
]


@pytest.fixture(scope='module', params=method_names())
def method(request):
    return method_class(request.param)


@pytest.fixture(scope='module')
def trained(method, backbone):
    torch.manual_seed(0)
    stream = AdaptedStream(backbone, method)
    for name, parameter in stream.named_parameters():
        if name.endswith('scores'):
            # Training for real would take hundreds of steps to flip a bit of Piggyback's.
            parameter.data[torch.rand_like(parameter) < 0.05] *= -1
    if parameters := [p for p in stream.parameters() if p.requires_grad]:
        optimizer = torch.optim.Adam(parameters, 1e-3, fused=True)
        for _ in range(2):
            optimizer.zero_grad()
            (stream(IMAGES) * torch.randn(6, 512)).mean().backward()
            optimizer.step()
    return stream.eval()


def features_of(edits, engine):
    return engine.run([engine.load(edits, (64, 48))], [IMAGES[0].numpy()])[0]


def test_the_folded_backbone_is_torchvision_s_resnet(backbone):
    resnet = pytest.importorskip('torchvision').models.resnet18().eval()
    resnet.load_state_dict({name: torch.tensor(array) for name, array in backbone.tensors.items()})
    resnet.fc = torch.nn.Identity()
    features = features_of({}, OnnxEngine(backbone))
    np.testing.assert_allclose(features, resnet(IMAGES[:1])[0].detach(), atol=1e-4)


def test_it_starts_as_the_backbone(method, backbone):
    new, frozen = (
        AdaptedStream(backbone, m).eval()(IMAGES) for m in (method, method_class('frozen'))
    )
    assert (new - frozen).norm() < 0.05 * frozen.norm()


def test_every_parameter_gets_a_gradient_and_the_backbone_stays(trained, backbone):
    for name, parameter in trained.named_parameters():
        assert not parameter.requires_grad or parameter.grad.abs().sum() > 0, name
    for conv in CONVS:
        np.testing.assert_array_equal(
            trained.layers[conv][0].base, backbone.tensors[f'{conv.name}.weight']
        )


@pytest.mark.parametrize(('engine', 'tolerance'), ENGINES)
def test_saved_and_folded_equals_trained(trained, backbone, tmp_path, engine, tolerance):
    path = tmp_path / 'task.safetensors'
    write_task(replace(make_task(backbone), streams={'rgb': trained.export()}), path)
    features = features_of(read_task(path).streams['rgb'], engine(backbone))
    expected = trained(IMAGES[:1])[0].detach().numpy()
    assert np.abs(features - expected).max() < tolerance * expected.max()


def test_a_stream_started_from_a_file_is_the_one_that_was_saved(trained, method, backbone):
    if method.start_from is AdaptedConv.start_from and trained.overhead():
        pytest.skip('a method needs start_from only to hallucinate')
    resumed = AdaptedStream(backbone, method)
    resumed.start_from(trained.export())
    torch.testing.assert_close(resumed.eval()(IMAGES), trained(IMAGES), rtol=1e-2, atol=1e-2)


def test_frozen_leaves_batch_norm_alone(backbone):
    stream = AdaptedStream(backbone, method_class('frozen')).train()
    torch.testing.assert_close(stream(IMAGES), stream.eval()(IMAGES), rtol=0, atol=0)
    assert stream.export() == {}


@pytest.mark.parametrize('name', ['bat', 'bat_simple', 'piggyback', 'lora'])
def test_a_stream_is_mask_sized(name, backbone):
    stream = AdaptedStream(backbone, method_class(name)).export()
    assert 1.3e6 < sum(tensor.nbytes for tensor in stream.values()) < 1.48e6


@pytest.mark.parametrize(
    ('name', 'published'),
    [
        *[('finetune', 1), ('frozen', 0), ('series', 0.1571), ('parallel', 0.1255)],
        *[('piggyback', 0.0321), ('bat', 0.0321), ('bat_simple', 0.0321)],
    ],
)
def test_the_overhead_is_the_thesis_s(name, published, backbone):
    assert round(AdaptedStream(backbone, method_class(name)).overhead(), 4) == published


def test_the_written_out_gradient_is_autograd_s():
    torch.manual_seed(0)
    base, upstream = torch.randn(2, *CONVS[0].shape)
    conv = method_class('bat')(CONVS[0], base)
    conv.scores.data.normal_()
    conv.k.data.normal_()
    mask = (conv.scores > 0) + (conv.scores - conv.scores.detach())
    plain = base + conv.k[0] + conv.k[1] * mask + conv.k[2] * base * mask
    ours, theirs = (
        [kernel, *torch.autograd.grad(kernel, [conv.scores, conv.k], upstream)]
        for kernel in (conv.kernel(), plain)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
