"""A task's surfaces, as the tensors of its file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from triathlon_ros.geometry.surface import Surface
from triathlon_ros.geometry.voting import PIVOTS, SHELLS_SHAPE
from triathlon_ros.tasks.folding import Tensors, below


def surface_tensors(
    surfaces: Mapping[str, Surface], labels: Sequence[str]
) -> dict[str, np.ndarray]:
    return {
        f'surface.{labels.index(label)}.{part.name}': np.atleast_1d(getattr(surface, part.name))
        for label, surface in surfaces.items()
        for part in fields(surface)
    }


def surfaces_from(tensors: Tensors, labels: Sequence[str]) -> dict[str, Surface]:
    found = {label: below(f'surface.{number}', tensors) for number, label in enumerate(labels)}
    return {label: _surface(label, parts) for label, parts in found.items() if parts}


def _surface(label: str, parts: Tensors) -> Surface:
    if parts.keys() != {part.name for part in fields(Surface)}:
        raise ValueError(f"the surface of '{label}' has other parts than it should")
    count = len(parts['points'])
    layout = {
        'points': ((max(count, PIVOTS), 3), np.float32),
        'normals': ((count, 3), np.float32),
        'colors': ((count * bool(parts['colors'].size), 3), np.uint8),
        'diameter': ((1,), np.float64),
        'nearest': ((*parts['nearest'].shape, 1, 1, 1)[:3], np.uint16),
        'twins': ((max(len(parts['twins']), 1), 3, 3), np.float32),
        'pivots': ((PIVOTS, 3), np.float32),
        'shells': (SHELLS_SHAPE, np.uint8),
    }
    for name, (shape, dtype) in layout.items():
        if (parts[name].shape, parts[name].dtype) != (shape, dtype):
            raise ValueError(f"the {name} of '{label}' should be {dtype.__name__} of shape {shape}")
    if parts['nearest'].max() >= count or parts['diameter'][0] <= 0:
        raise ValueError(f"the surface of '{label}' does not hold together")
    arrays = {name: tensor for name, tensor in parts.items() if name != 'diameter'}
    return Surface(diameter=float(parts['diameter'][0]), **arrays)
