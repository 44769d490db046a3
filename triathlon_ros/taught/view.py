"""One view on disk, taught or recorded: a folder with an upright frame, its box and its crop."""

from __future__ import annotations

import os
import secrets
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.crop import color_inside, depth_inside
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

VIEW, TAKE = 'view_', 'take_'  # how the names of their folders begin
INFO, COLOR, DEPTH = 'view.json', 'color.jpg', 'depth.png'
CROP, CROP_DEPTH = 'crop.jpg', 'crop_depth.png'
JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)


class ViewInfo(msgspec.Struct, frozen=True):
    kind: Literal['object', 'scene']
    box: Box
    intrinsics: Intrinsics | None
    extends_file: bool  # it was taught to a task that came from a file
    sizes: dict[str, int]  # bytes, by picture: a start can't decode them all to find one cut short
    is_recorded: bool = False  # by `triathlon record`, so it has not passed a lesson's checks


@dataclass(frozen=True, eq=False)
class StoredView:
    path: Path
    info: ViewInfo

    @classmethod
    def read(cls, path: Path) -> StoredView:
        name = INFO
        try:
            info = msgspec.json.decode((path / INFO).read_bytes(), type=ViewInfo)
            for name in (COLOR, DEPTH):
                if name in info.sizes and (path / name).stat().st_size != info.sizes[name]:
                    raise ValueError('its size has changed')
        except OSError as error:
            raise BadData(f"{path / name} can't be read: {error.strerror}") from None
        except (ValueError, msgspec.MsgspecError, BadInput) as error:
            raise BadData(f'{path / name} is damaged: {error}') from None
        return cls(path, info)

    @property
    def pictures(self) -> tuple[Path, Path | None]:
        return self.path / COLOR, self.path / DEPTH if DEPTH in self.info.sizes else None

    def cached(self, fingerprint: str) -> bytes | None:
        with suppress(OSError):
            data = self._cache(fingerprint).read_bytes()
            if data[4:] and data[:4] == _checksum(data[4:]):
                return data[4:]
        return None

    def cache(self, fingerprint: str, example: bytes) -> None:
        """It only saves time, so a full disk is no error, and a torn file is made again."""
        with suppress(OSError):
            self._cache(fingerprint).write_bytes(_checksum(example) + example)

    def _cache(self, fingerprint: str) -> Path:
        return self.path / f'.example_{fingerprint}'


def view_files(
    frame: Frame, box: Box, kind: str, extends_file: bool = False, is_recorded: bool = False
) -> dict[str, bytes]:
    files = {COLOR: _jpeg(frame.color)}
    if frame.depth is not None:
        files[DEPTH] = _png(frame.depth)
    sizes = {name: len(data) for name, data in files.items()}
    info = ViewInfo(kind, box, frame.intrinsics, extends_file, sizes, is_recorded)  # type: ignore[arg-type]
    files[INFO] = msgspec.json.encode(info, enc_hook=float)
    if is_recorded and kind == 'scene':
        return files
    # People look through the crops for a wrong view, and the trainer learns those of a take.
    crop = color_inside(frame, box)
    if is_recorded and frame.depth is not None:
        depth, size = depth_inside(frame, box), crop.shape[1::-1]
        files[CROP_DEPTH] = _png(cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return files | {CROP: _jpeg(crop)}


def write_view(files: dict[str, bytes], folder: Path, drafts: Path) -> StoredView:
    """It is written in `drafts` and then renamed into `folder`, so it is whole or absent."""
    name = f'{VIEW}{timestamp()}_{secrets.token_hex(2)}'
    path = drafts / f'.{name}'
    try:
        path.mkdir(parents=True)
        for file, data in files.items():
            (path / file).write_bytes(data)
        sync(*(path / file for file in files), path)
        folder.mkdir(parents=True, exist_ok=True)
        path = path.rename(folder / name)
        sync(folder, folder.parent, folder.parent.parent)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return StoredView.read(path)


def timestamp() -> str:
    return f'{datetime.now(timezone.utc):%Y%m%d_%H%M%S_%f}'


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _jpeg(color: np.ndarray) -> bytes:
    return cv2.imencode('.jpg', cv2.cvtColor(color, cv2.COLOR_RGB2BGR), JPEG)[1].tobytes()


def _png(depth: np.ndarray) -> bytes:
    return cv2.imencode('.png', to_millimetres(depth))[1].tobytes()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, 'little')
