"""The trainable segmenting stream, and its loss."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from triathlon_ros.methods import bat, finetune
from triathlon_ros.tabletop.segmentation import SAME_BOX, SAME_LOGIT
from triathlon_ros.tasks import mask_head as head
from triathlon_ros.tasks.backbone import CONVS, Backbone
from triathlon_ros.tasks.folding import Tensors, below, layers_of
from triathlon_ros.training.network import AdaptedStream, Batch, Readout

# The stem and the first stage meet depth, which no mask over ImageNet's weights can read. They are
# a seventieth of the weights, and are learned whole.
WHOLE = CONVS[:5]
# A mask's IoU at which its quality is 0, and 1.
POOR_IOU, GOOD_IOU = 0.35, 0.85


class MaskHead(Readout):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleDict()
        for conv in head.CONVS:
            is_last = conv == head.LAST
            layer = nn.Conv2d(conv.inputs, conv.outputs, conv.kernel, 1, conv.padding, bias=is_last)
            norm = nn.BatchNorm2d(conv.outputs)
            self.layers[conv.name] = layer if is_last else nn.Sequential(layer, norm)
        self.to(memory_format=torch.channels_last)

    def forward(self, stages: list[Tensor]) -> Tensor:
        return head.maps(
            stages,
            lambda conv, x: self.layers[conv.name](x),
            lambda coarse, fine, _: fine + functional.interpolate(coarse, scale_factor=2),
            torch.relu,
        )[0]

    def export(self) -> dict[str, np.ndarray]:
        tensors = {}
        for name, layer in self.eval().layers.items():
            folded = fuse_conv_bn_eval(*layer) if isinstance(layer, nn.Sequential) else layer
            for part, values in folded.state_dict().items():
                tensors[f'{head.PREFIX}.{name}.{part}'] = values.half().contiguous().numpy()
        return tensors

    def start_from(self, stream: Tensors) -> None:
        """A file has its norms folded in, so it trains on without any."""
        for conv in head.CONVS:
            if saved := below(f'{head.PREFIX}.{conv.name}', stream):
                layer = nn.Conv2d(conv.inputs, conv.outputs, conv.kernel, 1, conv.padding)
                layer.load_state_dict({part: torch.tensor(each) for part, each in saved.items()})
                self.layers[conv.name] = layer
        self.to(memory_format=torch.channels_last)


def segmenting_stream(backbone: Backbone, start: Tensors) -> AdaptedStream:
    """From a detector's colour stream, or from one that segments already."""
    stream, weights = AdaptedStream(backbone, bat.Method, MaskHead()), {}
    for index, (conv, layer) in enumerate(zip(WHOLE, layers_of(start, backbone), strict=False)):
        weight = torch.tensor(layer.unscaled()).view(conv.outputs, -1, conv.kernel, conv.kernel)
        if weight.shape[1] == 3:
            weight = torch.cat([weight, 0.4 * weight], dim=1)
        stream.convs[index] = whole = finetune.Method(conv, weight)
        stream.layers[conv] = whole, stream.layers[conv][1]
        weights[f'{conv.name}.weight'] = weight.numpy()
    stream.start_from({**start, **weights})
    return stream


def losses(outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
    """`examples.targets` says what a batch holds."""
    rows, columns = outputs.shape[2:]
    cells = outputs.permute(0, 2, 3, 1).flatten(1, 2).float()
    y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing='ij')
    middles = torch.stack([x, y, x, y], dim=-1).flatten(0, 1) + 0.5
    reach = head.TYPICAL_REACH * cells[..., head.REACH].clamp(max=head.MAX_LOG_REACH).exp()
    boxes = middles + reach * torch.tensor([-1, -1, 1, 1])

    logit, share, weight = cells[..., head.THING], batch['share'], batch['weight']
    focus = (logit.detach().sigmoid() - share).abs() + 0.1
    thing = (_entropy(logit, share) * focus * weight).mean()

    owned = batch['owned'] / batch['owned'].sum().clamp(min=1)
    box = ((1 - _generalized_iou(boxes, batch['box'])) * owned).sum()
    visible = (_entropy(cells[..., head.VISIBLE], batch['visible']) * owned).sum()

    places = batch['seeds'][..., None]
    seeds, seed_boxes = (each.take_along_dim(places, dim=1) for each in (cells, boxes))
    logits, truth = mask_logits(seeds, seed_boxes, cells, boxes), batch['masks']
    masks, areas = logits.sigmoid(), truth.sum(dim=2)
    dice = 1 - 2 * (masks * truth).sum(dim=2) / (masks.square() + truth.square()).sum(dim=2).add(
        0.1
    )
    pixels = _entropy(logits, truth).sum(dim=2) / (areas + 30)
    with torch.no_grad():
        drawn = (2 * masks - 0.5).clamp_(0, 1)
        both = torch.minimum(drawn, truth).sum(dim=2)
        iou = both / (drawn.sum(dim=2) + areas - both + 1e-3)
    quality = _entropy(
        seeds[..., head.QUALITY], ((iou - POOR_IOU) / (GOOD_IOU - POOR_IOU)).clamp(0, 1)
    )
    counted = (areas > 0) / (areas > 0).sum().clamp(min=1)
    return {
        'thing': 8 * thing,
        'box': 2 * box,
        'visible': 0.5 * visible,
        'mask': ((2 * dice + 0.5 * pixels.log1p()) * counted).sum(),
        'quality': (quality * counted).sum(),
        'iou': (iou * counted).sum(),  # It has no gradient, and is only shown.
    }


def mask_logits(seeds: Tensor, seed_boxes: Tensor, cells: Tensor, boxes: Tensor) -> Tensor:
    """`segmentation.mask_logits`, for every seed and cell at once, as matrix products."""
    sides = (seed_boxes[..., 2:] - seed_boxes[..., :2]).detach().repeat(1, 1, 2)
    scale = (SAME_BOX * sides + 1) ** -2
    factors = torch.cat([scale, -2 * scale * seed_boxes], dim=2)
    constant = (scale * seed_boxes**2).sum(dim=2, keepdim=True)
    apart = torch.baddbmm(constant + 1, factors, torch.cat([boxes**2, boxes], dim=2).mT)
    alike = torch.baddbmm(
        seeds[..., head.BIAS, None] + SAME_LOGIT,
        seeds[..., head.KERNEL],
        cells[..., head.FEATURES].mT,
    )
    strictness = 2 * functional.softplus(seeds[..., head.STRICTNESS, None])
    return alike - strictness * apart.clamp(min=1).log()


def _entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, truth, reduction='none')


def _generalized_iou(one: Tensor, other: Tensor) -> Tensor:
    def area(first: Tensor, last: Tensor) -> Tensor:
        width, height = (last - first).clamp(min=0).unbind(-1)
        return width * height

    least, most = torch.minimum(one, other), torch.maximum(one, other)
    both, hull = area(most[..., :2], least[..., 2:]), area(least[..., :2], most[..., 2:]) + 1e-6
    either = area(one[..., :2], one[..., 2:]) + area(other[..., :2], other[..., 2:]) - both + 1e-6
    return both / either - (hull - either) / hull
