"""Where labelling tools put the COCO files of an export, and the pictures that those name."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path, PurePosixPath

import msgspec

from triathlon_ros.datasets import bop
from triathlon_ros.datasets.folders import SPLITS, files_below, pictures_below
from triathlon_ros.errors import BadData

OWN = ('boxes_train.json', 'boxes_test.json')
# These count even when they are damaged. Other files are known by what they hold.
KNOWN_NAMES = ('instances_', '_annotations.coco')
# COCO's other tasks, whose files list the same pictures again.
WITHOUT_INSTANCES = ('captions_', 'person_keypoints_', 'panoptic_', 'stuff_', 'image_info_')
LISTS = re.compile(rb'"images"\s*:\s*\[[^]]*"file_name"|"annotations"\s*:\s*\[[^}]*"image_id"')


def annotation_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == '.json' else []
    if own := [path / name for name in OWN if os.path.lexists(path / name)]:
        return own
    if bop.matches(path):  # Its scenes may have a COCO file too.
        return []
    found = [file for file in files_below(path) if _is_coco(file)]
    return [file for file in found if not file.name.startswith(WITHOUT_INSTANCES)] or found


def _is_coco(file: Path) -> bool:
    if file.suffix.lower() != '.json':
        return False
    if file.name.startswith(KNOWN_NAMES):
        return True
    if not (file.is_file() and LISTS.search(content := file.read_bytes())):
        return False
    try:
        keys = msgspec.json.decode(content.decode('utf-8-sig'), type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        return False
    except (UnicodeDecodeError, msgspec.DecodeError):
        return True  # The reader names the damage.
    return {'images', 'annotations'} <= keys.keys()


def split_of(path: Path, root: Path) -> str | None:
    """By the first or last word of its name, or of a folder's between `root` and it."""
    for name in reversed(path.relative_to(root).with_suffix('').parts):
        words = re.findall('[a-z]+', name.lower())
        if split := next((SPLITS[word] for word in words[-1:] + words[:1] if word in SPLITS), None):
            return split
    return None


class PictureFinder:
    """A picture's name may be relative to one of several folders, or from another computer."""

    def __init__(self, file: Path, root: Path) -> None:
        self._file, self._root = file, root
        folder, subset = file.parent, file.stem.removeprefix('instances_')
        above = folder.absolute().name.lower() == 'annotations'
        tops = [folder, folder.parent if folder.name else Path('..')] if above else [folder]
        below = ('', f'images/{subset}', subset, 'images', 'data')
        self._usual = [top / name for top in tops for name in below if (top / name).is_dir()]

    def find(self, name: str) -> Path:
        parts = PurePosixPath(name.replace('\\', '/')).parts
        tails = [Path(*parts[start:]) for start in range(len(parts))]
        usual = (folder / tail for tail in tails for folder in self._usual)
        if found := next(filter(Path.is_file, usual), None):
            return found
        others = {path for folder in self._others if (path := folder.joinpath(*parts)).is_file()}
        if len(others) > 1:
            raise BadData('{} names {}, which is both {} and {}'.format(self._file, name, *others))
        if not others:
            raise BadData(
                f'{self._file} names {name}, which is missing; put the pictures beside that file'
            )
        return others.pop()

    @cached_property
    def _others(self) -> list[Path]:
        """Not another split's folders: each video's export has a frame_000000.png."""
        own = None, split_of(self._file, self._root)
        folders = {picture.parent for picture in pictures_below(self._root)} - {self._root}
        return [f for f in folders if not own[1] or split_of(f, self._root) in own]
