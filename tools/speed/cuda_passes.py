"""Passes on a GPU, and the device memory of a stream."""

from __future__ import annotations

from functools import partial

import torch

from tools.speed import torch_peers
from tools.speed.report import Figure, milliseconds
from tools.speed.subjects import MANY_TASKS, SIDES, copies, cycling, picture
from tools.speed.timing import Contender, medians_in_turns
from triathlon_ros.inference.torch_engine import TorchEngine
from triathlon_ros.tasks.backbone import Backbone

CALLS_A_TURN = 50


def measure(backbone: Backbone, turns: int) -> list[Figure]:
    engine, figures = TorchEngine(backbone, 'cuda'), []
    for side in SIDES:
        image, before = picture(side), torch.cuda.memory_allocated()
        streams = [engine.load(edits, (side, side)) for edits in copies(MANY_TASKS)]
        megabytes = (torch.cuda.memory_allocated() - before) / MANY_TASKS / 1e6
        contenders: dict[str, Contender] = {
            'masks at each pass': torch_peers.masked_at_each_pass(backbone, image, 'cuda'),
            'dedicated PyTorch': torch_peers.dedicated(backbone, image, 'cuda'),
            'ours, with a swap': cycling(engine, streams, image),
            'ours, the same task again': cycling(engine, streams[:1], image),
            'ours, two streams together': partial(engine.run, streams[:2], [image] * 2),
        }
        times = medians_in_turns(contenders, turns, CALLS_A_TURN)
        speedup = times['dedicated PyTorch'] / times['ours, with a swap']
        ratio = Figure('speed with a swap, over PyTorch', speedup, 'x', at_least=3)
        figures += [figure.under(f'{side} px') for figure in (*milliseconds(times), ratio)]
        del streams, contenders
    return [*figures, Figure('device memory of one more stream', megabytes, 'MB', at_most=2)]
