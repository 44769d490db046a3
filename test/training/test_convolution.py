import pytest
import torch
from torch.nn import functional

from triathlon_ros.methods._base import as_matrix_product, convolve
from triathlon_ros.tasks.backbone import Conv
from triathlon_ros.training.network import mixed_precision


@pytest.mark.parametrize('size', [(1, 1), (2, 2), (5, 7), (4, 3)])
@pytest.mark.parametrize(('kernel', 'stride'), [(3, 1), (3, 2), (1, 2), (7, 2)])
def test_the_matrix_product_is_the_convolution(size, kernel, stride):
    conv, generator = Conv('', '', 3, 4, kernel, stride), torch.Generator().manual_seed(0)
    x, weights = (torch.randn(shape, generator=generator) for shape in ((2, 3, *size), conv.shape))
    expected = functional.conv2d(x, weights, None, stride, conv.padding)
    torch.testing.assert_close(as_matrix_product(x, weights, conv), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize('side', [2, 9])
@pytest.mark.parametrize('stride', [1, 2])
def test_each_way_passes_the_gradient_through_a_frozen_kernel(side, stride):
    conv, generator = Conv('', '', 8, 48, 3, stride), torch.Generator().manual_seed(0)
    x, weights = (
        torch.randn(shape, generator=generator).contiguous(memory_format=torch.channels_last)
        for shape in ((2, 8, side, side), conv.shape)
    )
    x.requires_grad_()
    found, expected = (
        torch.autograd.grad(output.square().mean(), x)
        for output in (convolve(x, weights, conv), functional.conv2d(x, weights, None, stride, 1))
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_torch_that_can_t_tell_of_bfloat16_trains_in_full_precision(monkeypatch):
    monkeypatch.delattr(torch.cpu, '_is_avx512_bf16_supported', raising=False)
    with mixed_precision(torch.device('cpu')):
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
