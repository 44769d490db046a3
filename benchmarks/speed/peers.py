"""The networks that we are timed against. Like an engine, they take and give NumPy arrays."""

from __future__ import annotations

import sys
from functools import partial

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torchvision.models import resnet18

from triathlon_ros.cli.speed import Call
from triathlon_ros.inference.onnx_engine import thread_count
from triathlon_ros.tasks.backbone import Backbone


def picture(side: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((3, side, side), np.float32)


class _Mask(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.randn_like(weight))
        self.k = nn.Parameter(torch.full((3,), 1e-3))

    def forward(self, weight: Tensor) -> Tensor:
        mask = (self.scores > 0).float()
        return weight + self.k[0] + self.k[1] * mask + self.k[2] * weight * mask


def pytorch(backbone: Backbone, image: np.ndarray, device: str, masked: bool = False) -> Call:
    """A dedicated network, or one that applies masks at each pass."""
    network = resnet18()
    network.fc = nn.Identity()
    network.load_state_dict({k: torch.tensor(v) for k, v in backbone.tensors.items()}, strict=False)
    for module in list(network.modules()):
        if masked and isinstance(module, nn.Conv2d):
            parametrize.register_parametrization(module, 'weight', _Mask(module.weight))
    network.eval().to(device)

    @torch.inference_mode()
    def run() -> np.ndarray:
        return network(torch.from_numpy(image)[None].to(device)).cpu().numpy()

    return run


def onnx_runtime(model: bytes, image: np.ndarray) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model, options, providers=['CPUExecutionProvider'])
    return partial(session.run, None, {'image': image[None]})


def openvino(model: bytes, image: np.ndarray) -> Call:
    # Importing its model converter would send usage statistics, and nothing here needs that.
    sys.modules.setdefault('openvino.tools.ovc', None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    settings = {'INFERENCE_NUM_THREADS': thread_count(), 'INFERENCE_PRECISION_HINT': 'f32'}
    request = core.compile_model(core.read_model(model), 'CPU', settings).create_infer_request()
    return partial(request.infer, image[None])


def sam(things: int = 10) -> Call:
    """SAM 2.1's smallest model in bfloat16, given a box for each thing."""
    from transformers import Sam2Model

    model = Sam2Model.from_pretrained('facebook/sam2.1-hiera-tiny').eval()
    pixels = torch.from_numpy(picture(1024)[None])
    boxes = torch.tensor([[[90.0 * n, 400, 90 * n + 80, 500] for n in range(things)]])

    @torch.inference_mode()
    def masks() -> np.ndarray:
        with torch.autocast('cpu', torch.bfloat16):
            result = model(pixel_values=pixels, input_boxes=boxes, multimask_output=False)
        return result.pred_masks.float().numpy()

    return masks
