"""Labelled boxes in COCO's format, a sample for each frame."""

from __future__ import annotations

from triathlon_ros.datasets import coco

LAYOUT = f'{coco.LAYOUT}, as whole frames'
KINDS: tuple[str, ...] = ('detect',)

matches = coco.matches
read = coco.read_frames
