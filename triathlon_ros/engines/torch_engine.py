"""The CUDA engine. It runs on a CPU too, which is how machines without a GPU test it."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from triathlon_ros.engines import Stream
from triathlon_ros.tasks.folding import FoldedWeights
from triathlon_ros.tasks.resnet import Conv, feature_map

_max_pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)


class TorchEngine:
    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        card = f', {torch.cuda.get_device_name()}' if self._device.type == 'cuda' else ''
        self.description = f'{device} (PyTorch {torch.__version__}{card})'

    def load(self, weights: FoldedWeights, size: tuple[int, int]) -> Stream:
        resident = {
            name: [torch.tensor(array, device=self._device) for array in pair]
            for name, pair in weights.items()
        }

        def convolve(conv: Conv, x: torch.Tensor) -> torch.Tensor:
            weight, bias = resident[conv.name]
            return functional.conv2d(x, weight, bias, conv.stride, conv.padding)

        @torch.inference_mode()
        def run(image: np.ndarray) -> np.ndarray:
            x = torch.from_numpy(image)[None].to(self._device)
            last = feature_map(x, convolve, torch.relu_, torch.add, _max_pool)
            return last.mean(dim=(0, 2, 3)).cpu().numpy()

        return run
