"""What a take keeps beside each picture: the camera's intrinsics, and for a crop its frame and box.

The trainer learns the crops, since photos and older takes are crops too. Geometry needs the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image

from triathlon_ros.atomic import replacing
from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing, unboxed
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

FOLDER = 'whole_frames'
JPEG_QUALITY = 95


class _Facts(msgspec.Struct):
    intrinsics: Intrinsics | None
    box: Box | None


def save(picture: Path, frame: Frame, box: Box | None) -> None:
    whole = picture.parent / FOLDER / picture.name
    whole.parent.mkdir(exist_ok=True)
    if box:
        write_pair(whole, frame.color, frame.depth)
    with replacing(whole.with_suffix('.json')) as file:
        file.write_bytes(msgspec.json.encode(_Facts(frame.intrinsics, box), enc_hook=float))


def attached(sample: Sample, files: ImageFiles) -> Sample:
    whole = files.color.parent / FOLDER / files.color.name
    if not whole.with_suffix('.json').exists():
        return sample
    facts = read_json(whole.with_suffix('.json'), _Facts)
    color = whole if facts.box else files.color
    source = ImageFiles(color, files.depth and _depth_of(color), facts.intrinsics)
    return replace(sample, as_recorded=replace(sample, source=source, box=facts.box))


def for_detection(dataset: Dataset) -> Dataset:
    """The whole frames of a folder's takes. Each has one box, and may show the other labels too."""
    labels = {sample.label for sample in dataset.train + dataset.test}

    def frames(samples: list[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if not ((whole := sample.as_recorded) and whole.box):
                dataset.leave_out('pictures without a whole frame and a box', sample.source)
                continue
            others = unboxed(labels - {whole.label}, Path(str(whole.source)))
            yield Sample(
                whole.source, '', whole.group, things=(Thing(whole.label, whole.box), *others)
            )

    train, test = list(frames(dataset.train)), list(frames(dataset.test))
    if not train + test:
        raise BadData(
            f'the photos in {dataset.path} have no boxes. A detector learns from COCO boxes, BOP '
            'data, meshes, or takes of objects from `triathlon record`'
        )
    return replace(dataset, train=train, test=test, origin='takes')


def write_pair(path: Path, color: np.ndarray, depth: np.ndarray | None) -> None:
    # Both are written before either gets its name, so that Ctrl-C leaves whole pairs.
    with replacing(path) as color_file:
        Image.fromarray(color).save(color_file, 'JPEG', quality=JPEG_QUALITY)
        if depth is not None:
            depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            with replacing(_depth_of(path)) as file:
                Image.fromarray(to_millimetres(depth)).save(file, 'PNG')


def _depth_of(color: Path) -> Path:
    return color.with_name(f'{color.stem}_depth.png')
