"""What each cue is worth. training/pose_weights.py fits the file on rendered scenes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

Weights = dict[str, dict[str, float]]  # by purpose, then by cue

FILE = Path(__file__).with_name('weights.json')
# While poses are still rough. These only decide which are worth more work.
ROUGH = {
    'explained': 6,
    'confirmed': 4,
    'seen_through': -8,
    'sunk': -6,
    'too_large': -10,
    'too_small': -10,
    'pattern': 2,
    'tint': -8,
    'painted': 0.8,
}


@cache
def fitted() -> Weights:
    return msgspec.json.decode(FILE.read_bytes())


def weighed(cues: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return weights.get('bias', 0) + sum(weights.get(name, 0) * cues[name] for name in cues)


def rough_merit(cues: Mapping[str, Any]) -> Any:
    return weighed(cues, ROUGH)


def merit(cues: Mapping[str, Any]) -> Any:
    """The log odds of a pose against other poses of the same surface."""
    return weighed(cues, fitted()['pose'])
