import pytest
import torch
from torch.nn import functional

from triathlon_ros.methods._convolution import as_matrix_product
from triathlon_ros.tasks.resnet import Conv


@pytest.mark.parametrize('size', [(1, 1), (2, 2), (5, 7), (4, 3)])
@pytest.mark.parametrize(('kernel', 'stride'), [(3, 1), (3, 2), (1, 2), (7, 2)])
def test_the_matrix_product_is_the_convolution(size, kernel, stride):
    conv, generator = Conv('', '', 3, 4, kernel, stride), torch.Generator().manual_seed(0)
    x, weights = (torch.randn(shape, generator=generator) for shape in ((2, 3, *size), conv.shape))
    expected = functional.conv2d(x, weights, None, stride, conv.padding)
    torch.testing.assert_close(as_matrix_product(x, weights, conv), expected, atol=1e-4, rtol=0)
