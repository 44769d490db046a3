"""Weigh the streams' outputs into one."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

SECOND_SHARES = (0.5, 0.4, 0.6, 0.3, 0.2)


def mixed(outputs: dict[str, Tensor], shares: dict[str, float]) -> Tensor:
    return torch.stack([share * outputs[name] for name, share in shares.items()]).sum(dim=0)


def plain_shares(outputs: dict[str, Tensor], fusion: str) -> dict[str, float]:
    """One head on joined features gives the sum. Streams with a loss each are averaged."""
    return dict.fromkeys(outputs, 1.0 if fusion == 'joint' else 1 / len(outputs))


def fit_shares(outputs: dict[str, Tensor], misfit: Callable[[Tensor], float]) -> dict[str, float]:
    """How much each of two separately trained streams should count."""
    color, other = outputs
    candidates = ({color: 1 - share, other: share} for share in SECOND_SHARES)
    return min(candidates, key=lambda shares: misfit(mixed(outputs, shares)))
