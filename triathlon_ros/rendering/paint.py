"""The colours of a mesh's faces, whichever way its file gave them. All are sRGB, in 0..255."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from PIL import Image
from trimesh.visual.color import linear_to_srgb, srgb_to_linear

# What a texture does beyond its edge, by glTF's numbers.
REPEAT, CLAMP, MIRROR = 10497, 33071, 33648
WHITE = (255, 255, 255)


class Texture:
    def __init__(self, image: Image.Image, wraps: tuple[int, ...] = (REPEAT, REPEAT)) -> None:
        self.pixels, self.wraps = np.asarray(image.convert('RGB')), wraps

    def at(self, uv: np.ndarray) -> np.ndarray:
        sides = self.pixels.shape[1::-1]
        across, up = map(_wrapped, np.floor(uv * sides).astype(int).T, sides, self.wraps)
        return self.pixels[::-1][up, across]


@dataclass(frozen=True, eq=False)
class Paint:
    """A row for each face. Where a face has a texture, its corners' colours multiply that."""

    colors: np.ndarray
    uv: np.ndarray
    pages: np.ndarray  # each face's index into `textures`, or -1
    textures: tuple[Texture, ...] = ()

    @classmethod
    def of(
        cls, count: int, colors: ArrayLike, texture: Texture | None = None, uv: ArrayLike = 0.0
    ) -> Paint:
        return cls(
            np.broadcast_to(np.clip(np.rint(colors), 0, 255).astype(np.uint8), (count, 3, 3)),
            np.broadcast_to(uv, (count, 3, 2)),
            np.broadcast_to(0 if texture else -1, count),
            (texture,) if texture else (),
        )

    @classmethod
    def joined(cls, paints: Sequence[Paint]) -> Paint:
        textures = tuple(dict.fromkeys(each for paint in paints for each in paint.textures))
        pages = [np.array([*map(textures.index, each.textures), -1])[each.pages] for each in paints]
        colors, uv = [each.colors for each in paints], [each.uv for each in paints]
        return cls(np.concatenate(colors), np.concatenate(uv), np.concatenate(pages), textures)

    def __getitem__(self, faces: np.ndarray) -> Paint:
        return replace(self, colors=self.colors[faces], uv=self.uv[faces], pages=self.pages[faces])

    def at(self, faces: np.ndarray, barycentric: np.ndarray) -> np.ndarray:
        """The colours of N points, by their faces and their 3 x N barycentric coordinates."""
        if self._is_one_texture:
            return self.textures[0].at(np.einsum('cr,rcv->rv', barycentric, self.uv[faces]))
        colors = np.einsum('cr,rcv->rv', barycentric, self.colors[faces])
        for page, texture in enumerate(self.textures):
            on = self.pages[faces] == page
            uv = np.einsum('cr,rcv->rv', barycentric[:, on], self.uv[faces[on]])
            colors[on] = _multiplied(colors[on], texture.at(uv))
        return colors

    def limits(self) -> tuple[float, float]:
        """The least and the most of any channel."""
        found = []
        for page in np.unique(self.pages):
            colors = self.colors[self.pages == page]
            ends = np.array([colors.min(axis=(0, 1)), colors.max(axis=(0, 1))])
            if page >= 0:
                extrema = Image.fromarray(self.textures[page].pixels).getextrema()
                ends = _multiplied(ends, np.transpose(extrema)).round()
            found.append(ends)
        return float(np.min(found)), float(np.max(found))

    def arrays(self) -> list[np.ndarray]:
        """All that tells it from another. Run folders keep a digest of these."""
        pixels = [each.pixels for each in self.textures]
        if self._is_one_texture:
            return [self.uv, *pixels]
        return [self.colors, *([self.uv, self.pages, *pixels] if pixels else [self.colors])]

    @cached_property
    def _is_one_texture(self) -> bool:
        return bool((self.pages == 0).all() and (self.colors == 255).all())


def _multiplied(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In linear light."""
    return 255 * linear_to_srgb(srgb_to_linear(first / 255) * srgb_to_linear(second / 255))


def painted(shape: trimesh.Trimesh, paint: Paint) -> trimesh.Trimesh:
    """trimesh's own visuals hold one texture, and lose colours when parts or vertices merge."""
    shape.metadata['paint'] = paint
    shape.face_attributes['paint'] = np.arange(len(shape.faces))
    return shape


def paint_of(shape: trimesh.Trimesh) -> Paint:
    if 'paint' in shape.face_attributes:
        return shape.metadata['paint'][shape.face_attributes['paint']]
    visual, count = shape.visual, len(shape.faces)
    if isinstance(visual, trimesh.visual.TextureVisuals):
        image = getattr(visual.material, 'image', None)
        if image is not None and visual.uv is not None:
            return Paint.of(count, WHITE, Texture(image), np.asarray(visual.uv)[shape.faces])
        return Paint.of(count, visual.material.main_color[:3])
    if visual.kind == 'vertex':
        return Paint.of(count, np.asarray(visual.vertex_colors)[shape.faces][..., :3])
    return Paint.of(count, np.asarray(visual.face_colors)[:, None, :3])


def _wrapped(index: np.ndarray, side: int, wrap: int) -> np.ndarray:
    if wrap == MIRROR:
        return np.minimum(index % (2 * side), ~index % (2 * side))
    return index.clip(0, side - 1) if wrap == CLAMP else index % side
