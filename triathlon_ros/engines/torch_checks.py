"""Compare what a GPU computes with what the CPU does, before anything relies on it."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch.nn import functional

from triathlon_ros.engines import Engine
from triathlon_ros.engines.torch_engine import features_of
from triathlon_ros.errors import GpuFailure
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import layers_of
from triathlon_ros.tasks.resnet import BODY

SIDE = 64
# Of the result's length. Half precision stays well within it; a mask left out does not.
TOLERANCE = 0.05


def check_kernels() -> None:
    """PyTorch says that a GPU is available even if it has no kernels for it."""
    if not torch.cuda.is_available():
        raise GpuFailure('this build of PyTorch sees no GPU')
    x = torch.linspace(-1, 1, 8**4).view(8, 8, 8, 8)
    on_gpu = x.to('cuda')
    _compare(functional.conv2d(on_gpu, on_gpu).cpu().numpy(), functional.conv2d(x, x).numpy())


def check_engine(engine: Engine, backbone: Backbone) -> None:
    """A masked stream beside the plain backbone, which takes both slots and a fold."""
    rng, masked = np.random.default_rng(0), {}
    for conv in BODY:
        masked[f'{conv.name}.mask'] = rng.integers(0, 256, math.prod(conv.shape) // 8, np.uint8)
        masked[f'{conv.name}.coefficients'] = np.array([0.8, 0, 0.4, 0], np.float32)
    image, edits = rng.standard_normal((3, SIDE, SIDE), np.float32), [masked, {}]
    results = engine.run([engine.load(each, (SIDE, SIDE)) for each in edits], [image] * 2)
    for each, result in zip(edits, results, strict=True):
        folded = {layer.conv: layer.folded() for layer in layers_of(each, backbone)}
        layers = {conv: (torch.tensor(w), torch.tensor(b)) for conv, (w, b) in folded.items()}
        _compare(result, features_of(layers, torch.from_numpy(image[None]), None).numpy())


def _compare(result: np.ndarray, known: np.ndarray) -> None:
    error = np.linalg.norm(result - known) / np.linalg.norm(known)
    if not error <= TOLERANCE:
        raise GpuFailure(f"the GPU's result of a test pass is wrong, by {error:.0%}")
