"""Train the segmenting stream. A run that is stopped goes on from its checkpoint."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from recipes.tabletop.examples import Examples
from recipes.tabletop.network import WHOLE, losses
from triathlon_ros.files import replacing
from triathlon_ros.training.network import AdaptedStream

BATCH = 5
WARM_UP, SAVE_EVERY = 60, 50
STEM_RATE, WHOLE_RATE, MASK_RATE, NORM_RATE, HEAD_RATE = 1e-3, 5e-4, 2e-4, 1.5e-3, 2e-3
FOLDED_HEAD_RATE, LATER = 5e-4, 0.5
# The rates hold, and then fall to nothing over this share of the steps.
FALLING = 0.85
# Five crops give noisy statistics, so BatchNorm averages them over longer, and then keeps them
# for the last share of the steps.
NORM_MOMENTUM, FROZEN = 0.02, 0.1


def train(
    stream: AdaptedStream, examples: Examples, steps: int, checkpoint: Path, earlier: int
) -> None:
    """`earlier` is the number of steps that made the stream, which then goes on more gently."""
    groups = [
        (stream.convs[:1], STEM_RATE),
        (stream.convs[1 : len(WHOLE)], WHOLE_RATE),
        (stream.convs[len(WHOLE) :], MASK_RATE),
        (stream.norms, NORM_RATE),
        (stream.readout, FOLDED_HEAD_RATE if earlier else HEAD_RATE),
    ]
    optimizer = torch.optim.Adam(
        [{'params': each.parameters()} for each, _ in groups], betas=(0.9, 0.99), fused=True
    )
    norms = [each for each in stream.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    done, recent = 0, defaultdict(list)
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint)
        stream.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    seeds = [[(earlier + step, n) for n in range(BATCH)] for step in range(done + 1, steps + 1)]
    batches = DataLoader(examples, batch_sampler=seeds, num_workers=1)
    for step, batch in enumerate(batches, done + 1):
        factor = min(step / WARM_UP, 1, (steps + 1 - step) / (FALLING * steps))
        for group, (_, rate) in zip(optimizer.param_groups, groups, strict=True):
            group['lr'] = rate * factor * (LATER if earlier else 1)
        for norm in norms:
            norm.train(step <= (1 - FROZEN) * steps).momentum = NORM_MOMENTUM
        with torch.autocast('cpu', torch.bfloat16):
            outputs = stream(batch['image'])
        terms = losses(outputs, batch)
        optimizer.zero_grad()
        torch.stack([*terms.values()]).sum().backward()
        optimizer.step()
        for name, value in terms.items():
            recent[name].append(value.item())
        if step % SAVE_EVERY == 0 or step == steps:
            print(
                step, *(f'{name} {np.mean(each):.3f}' for name, each in recent.items()), flush=True
            )
            recent.clear()
            with replacing(checkpoint) as temporary:
                torch.save((step, stream.state_dict(), optimizer.state_dict()), temporary)
