"""Recognise annotations that no reader takes, whose folders would pass for labelled photos."""

from __future__ import annotations

import re
from pathlib import Path

from triathlon_ros.datasets.folders import files_below
from triathlon_ros.errors import BadData

# By a file's suffix, and something near its start.
FORMATS = (
    ('YOLO', '.txt', rb'\A\W*\d+([ \t]+[01]\.\d+(e-\d+)?|[ \t]+[01]\b){4}'),
    ('KITTI', '.txt', rb'\A\W*[A-Za-z]\S*([ \t]+-?\d[\d.e+-]*){14}'),
    ('CVAT XML', '.xml', rb'<annotations\b'),
    ('Pascal VOC', '.xml', rb'<annotation\b'),
    ('LabelMe', '.json', rb'"shapes"\s*:'),
    ('Supervisely', '.json', rb'"classTitle"\s*:'),
    ('Label Studio JSON', '.json', rb'"rectanglelabels"|"polygonlabels"'),
    ('VGG Image Annotator', '.json', rb'"shape_attributes"'),
    ('Create ML', '.json', rb'(?s)"annotations".*"coordinates"'),
    ('CSV', '.csv', rb'(?i)\A[^\n]*\b(x_?min|bbox_x|region_shape_attributes)\b'),
)
START = 2**16  # bytes


def refuse_other_formats(folder: Path) -> None:
    for path in filter(Path.is_file, files_below(folder)):
        for name, suffix, pattern in FORMATS:
            if path.suffix.lower() == suffix and re.search(pattern, _start_of(path)):
                raise BadData(
                    f"{path} holds {name} annotations, which can't be read; export them as COCO. "
                    "If the folders' names are the labels, move the annotations away"
                )


def _start_of(path: Path) -> bytes:
    with path.open('rb') as file:
        return file.read(START)
