"""Mixed precision, where the hardware makes it faster."""

from __future__ import annotations

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    if device.type == 'cuda':
        return torch.autocast('cuda', torch.float16)
    # Without AMX, bfloat16 is no faster on a CPU, and often many times slower.
    has_amx = getattr(torch.cpu, '_is_amx_tile_supported', lambda: False)  # Since torch 2.5.
    return torch.autocast('cpu', torch.bfloat16, enabled=has_amx())
