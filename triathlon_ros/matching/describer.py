"""From a view to an example."""

from __future__ import annotations

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.predictor import picture_fault
from triathlon_ros.matching.look import Look
from triathlon_ros.streams import Stream, Streams
from triathlon_ros.tasks.examples import Embedder, Example, Projection
from triathlon_ros.tasks.task import BOXED_KINDS

# Set upright, a slender thing may still have either end at the top, and either side to the left.
ROD_VARIANTS = ((0, False), (0, True), (2, False), (2, True))


class Describer:
    """The embedder's streams stay loaded for as long as this is kept."""

    def __init__(self, embedder: Embedder, kind: str, pool: Streams) -> None:
        self.id, self.takes_box, self._pool = embedder.id, kind in BOXED_KINDS, pool
        self._closest = embedder.parts['kind'].info.input  # It sees the most detail.
        self._parts = {p: pool.load(p.stream, p.info.input) for p in embedder.parts.values()}

    def describe(self, seen: Observation, box: Box | None = None) -> Example:
        """To teach with. It raises BadInput for a picture that no answer would be given from."""
        if box is not None and not self.takes_box and box != seen.frame.whole:
            raise BadInput('a scene is taught by the whole image, and takes no box')
        box = seen.frame.checked_box(box)
        if fault := self.picture_fault(seen, box):
            raise BadInput(f"this view can't be taught: {fault}")
        return self.remake(seen, box)

    def remake(self, seen: Observation, box: Box) -> Example:
        """Of a view that has passed its checks. As a JPEG it might just fail them, and be lost."""
        look = Look(seen.frame, box)
        parts = [part(self._variants(part, seen, box, look)) for part in self._parts]
        return self._example(parts, look, seen).astype(np.float16)

    def glance(self, seen: Observation, box: Box, with_depth: bool = True) -> Example:
        """To answer from. It takes one pass a stream."""
        look, parts = Look(seen.frame, box), []
        for part, stream in self._parts.items():
            if part.info.widening is None or not look.rod:
                parts.append(part(self._pass(stream, seen, box)[None]))
                continue
            if (key := (stream, box, part.info.widening)) not in seen.passes:
                crop = look.rod.crop(seen.frame, stream.spec, part.info.widening)
                seen.passes[key] = self._turned(stream, crop, 0, False)
            parts.append(part(seen.passes[key][None]))
        return self._example(parts, look, seen if with_depth else None)

    def picture_fault(self, seen: Observation, box: Box) -> str:
        return picture_fault(seen, box, self._closest, is_scene=not self.takes_box)

    def _variants(self, part: Projection, seen: Observation, box: Box, look: Look) -> np.ndarray:
        """The stream's features of each."""
        stream, info = self._parts[part], part.info
        if info.widening is not None and look.rod:
            crop = look.rod.crop(seen.frame, stream.spec, info.widening)
            rows = [self._turned(stream, crop, *each) for each in ROD_VARIANTS]
            # Also as it lies: among clutter, it may not be seen to be slender.
            return np.stack([*rows, self._pass(stream, seen, box)])
        crop = seen.crop(stream.spec, box)
        rows = [
            self._turned(stream, crop, *each) if any(each) else self._pass(stream, seen, box)
            for each in info.variants
        ]
        return np.stack(rows)

    def _turned(self, stream: Stream, crop: np.ndarray, turns: int, mirrored: bool) -> np.ndarray:
        crop = np.rot90(crop[..., :: -1 if mirrored else 1], turns, (1, 2))
        return self._pool.run([stream], [np.ascontiguousarray(crop)])[0]

    def _pass(self, stream: Stream, seen: Observation, box: Box) -> np.ndarray:
        return self._pool.features({'rgb': stream}, seen, box)['rgb']

    def _example(self, parts: list[np.ndarray], look: Look, seen: Observation | None) -> Example:
        """It has sizes only if `seen` is given."""
        metres = look.metres(seen) if seen and self.takes_box else (0, 0)
        return np.concatenate([*parts, look.colors(), metres], dtype=np.float32)
