"""Tell the photos in a label's folder from their depth images, their masks and other files."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from triathlon_ros.datasets.folders import (
    PICTURES,
    SPLITS,
    pictures_below,
    refuse_other_formats,
    shown_in,
)
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.errors import BadData
from triathlon_ros.fewshot.views import COLOR, CROP, DEPTH, INFO, StoredView
from triathlon_ros.frames.files import is_depth_file, opened, read_color
from triathlon_ros.names import keyword

# A phone's photo is far larger than any network's input.
MAX_SIDE = 640
# Words in a file's or a folder's name that only say which part of a frame it is.
ROLE = re.compile(r'[\W_]*(?<![a-z])(rgb|image|colou?r(?:map)?|depth|mask)s?(?![a-z])')
WHOLE_FRAMES = 'whole_frames'  # in a take from before takes were made of views
MAX_MASK_COLORS = 8
THUMBNAIL = (24, 18)
# Grey levels between thumbnails. Sensor noise is below it, and a small step of the camera above.
MIN_CHANGE = 5.0


def pairs_below(folder: Path) -> Iterator[ImageFiles]:
    """Each photo, with the depth image that is named like it."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in pictures_below(folder):
        if not _is_behind_a_crop(path):
            by_name[ROLE.sub('', _name_in(folder, path)).lstrip('/_- ')].append(path)
    for paths in by_name.values():
        readable = [path for path in paths if path.suffix.lower() in PICTURES]
        if not readable:
            raise BadData(f"{paths[0]} is in a format that can't be read; export it as JPEG")
        depths = [path for path in readable if is_depth_file(path)]
        colors = [path for path in readable if path not in depths]
        if len(colors) > 1:
            colors = [path for path in colors if not _is_by_product(path, folder)]
        if depths and (len(colors), len(depths)) != (1, 1):
            raise BadData(f'{depths[0]} is depth, and needs exactly one photo of the same name')
        for color in colors:
            yield ImageFiles(color, depths[0] if depths else None, max_side=MAX_SIDE)


def view_of(picture: Path) -> StoredView | None:
    is_in_one = picture.name in (COLOR, DEPTH, CROP) and (picture.parent / INFO).exists()
    return StoredView.read(picture.parent) if is_in_one else None


def _is_behind_a_crop(picture: Path) -> bool:
    """Whether it is the whole frame of a recorded object, which is no photo of its own."""
    view = view_of(picture) if picture.name != CROP else None
    return view.info.kind == 'object' if view else picture.parent.name == WHOLE_FRAMES


def _name_in(folder: Path, path: Path) -> str:
    """Washington's a_depthcrop.png goes with a_crop.png."""
    name = path.relative_to(folder).with_suffix('').as_posix().lower()
    return re.sub('_(depth|mask)crop$', r'_\1_crop', name)


def _is_by_product(path: Path, folder: Path) -> bool:
    """An 8-bit preview of depth, or a mask. By its name alone, "dust mask.jpg" would be one."""
    words = ROLE.findall(_name_in(folder, path))
    if 'mask' not in words:
        return 'depth' in words
    with opened(path) as image:
        return image.convert('RGB').getcolors(MAX_MASK_COLORS) is not None


def thumbnail(color: np.ndarray | Path) -> np.ndarray:
    """Less its mean, since a change of exposure makes no new view."""
    if isinstance(color, Path):
        color = read_color(color, 8 * max(THUMBNAIL))
    small = cv2.resize(color, THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    return small - small.mean()


def are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(cv2.norm(one, other, cv2.NORM_L1) < MIN_CHANGE * one.size)


# Which folders of photos are labels, and which are splits or a tool's own.

# What exports call the folder of all their pictures, and the one beside it.
NO_LABEL = re.compile(r'images|image_\d+|imgs?|jpegimages|data|rgb|obj_\w+_data')
ANNOTATIONS = re.compile(r'anns?|annotations?|labels?(_\d+)?')
# These add nothing to the name of a split, as in "test_set" and "trainImages".
FILLER = re.compile(r'(data|set|split|image|img|photo)s?')
TAKE = re.compile(r'take_?\d+')


def with_pictures(folder: Path) -> list[Path]:
    return [p for p in shown_in(folder) if p.is_dir() and next(pictures_below(p), None)]


def label_folders(root: Path) -> list[tuple[str, Path]]:
    """Each with its split."""
    found = list(_below_splits(root))
    is_alone = len({keyword(folder.name) for _, folder in found}) == 1
    for _, folder in found:
        if cause := _why_no_label(folder, is_alone):
            if not _splits(with_pictures(folder)):
                refuse_other_formats(root)
            raise BadData(f"{folder} would be the label '{folder.name}', {cause}")
    return found


def possible_labels(folder: Path) -> list[str]:
    """The subfolders that are named for neither a take nor a part of a frame."""
    names = (keyword(each.name) for each in with_pictures(folder))
    return [name for name in names if ROLE.sub('', name) and not TAKE.fullmatch(name)]


def _below_splits(root: Path) -> Iterator[tuple[str, Path]]:
    parts = with_pictures(root)
    splits = _splits(parts)
    if len(splits) < min(len(parts), 2) and not any(map(with_pictures, splits)):
        splits = {}  # A lone "train" is the vehicle.
    for part in parts:
        if not splits:
            yield 'train', part
            continue
        if part not in splits:
            raise BadData(
                f'{next(iter(splits))} is read as a split, and {part} is in none; '
                'move it into one, or rename the first if it is a label'
            )
        inside = with_pictures(part)
        if inside == [part / part.name]:  # as archives unpack
            inside = with_pictures(inside[0]) or inside
        if not inside:
            raise BadData(
                f'{part} is read as a split, and needs a subfolder for each label; '
                'rename it if it is a label'
            )
        yield from ((splits[part], each) for each in inside)


def _splits(parts: list[Path]) -> dict[Path, str]:
    """A longer name is a split only beside its like: "seg_train" by "seg_test", not "toy train"."""
    splits = {part: SPLITS[keyword(part.name)] for part in parts if keyword(part.name) in SPLITS}
    alike: dict[str, dict[Path, str]] = defaultdict(dict)
    for part in parts:
        name = keyword(re.sub('(?<=[a-z])(?=[A-Z])', ' ', part.name))
        words = re.findall(r'[^\W\d_]+', FILLER.sub(' ', name))
        named = [SPLITS[word] for word in words if word in SPLITS]
        if len(named) == 1 and not any(TAKE.fullmatch(each.name) for each in shown_in(part)):
            alike[' '.join(word for word in words if word not in SPLITS)][part] = named[0]
    # With no like, "train_set" may be a toy; what it holds decides.
    splits |= {part: split for part, split in alike[''].items() if len(possible_labels(part)) > 1}
    families = [family for family in alike.values() if len({*family.values()}) > 1]
    if len(families) > 1:
        raise BadData(
            f'{next(iter(families[0]))} and others are named for a split and something more; '
            'arrange them as train/LABEL and test/LABEL'
        )
    return splits | (families[0] if families else {})


def _why_no_label(folder: Path, is_alone: bool) -> str | None:
    inside = with_pictures(folder)
    # LABEL/test/TAKE has other labels beside it, and no take in two splits.
    splits_of = Counter(name for split in _splits(inside) for name in possible_labels(split))
    if any(is_alone or count > 1 for count in splits_of.values()):
        return 'but it holds splits with labels of their own; give it as the data'
    beside = {each for each in shown_in(folder) if each.is_dir()} - {*inside}
    is_export = any(NO_LABEL.fullmatch(keyword(each.name)) for each in inside) and any(
        ANNOTATIONS.fullmatch(keyword(each.name)) for each in beside
    )
    if is_export or NO_LABEL.fullmatch(keyword(folder.name)):
        return (
            "but looks like a labelling tool's; put photos in a folder named for what they show. "
            'Boxes are read from a COCO file, for the kinds object and detect'
        )
    return None
