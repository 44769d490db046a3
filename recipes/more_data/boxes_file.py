"""Write frames and their things as COCO boxes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from triathlon_ros.datasets.sample import ImageFiles, Sample


def write_boxes(frames: Sequence[Sample], folder: Path) -> None:
    images, boxes = [], []
    for number, frame in enumerate(frames):
        files = frame.source
        assert isinstance(files, ImageFiles)
        color, depth = (path and str(path.absolute()) for path in (files.color, files.depth))
        images.append(
            {'id': number, 'group': frame.group, 'file_name': color, 'depth_file_name': depth}
        )
        boxes += [
            {'image_id': number, 'category_id': thing.label, 'bbox': astuple(thing.box)}
            for thing in frame.things
        ]
    labels = sorted({label for frame in frames for label in frame.labels})
    categories = [{'id': label, 'name': label} for label in labels]
    folder.mkdir(parents=True, exist_ok=True)
    coco = {'images': images, 'annotations': boxes, 'categories': categories}
    (folder / 'boxes_train.json').write_text(json.dumps(coco))
