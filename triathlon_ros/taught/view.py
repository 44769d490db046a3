"""One view on disk: a folder with an upright frame, and the examples that were made of it."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.crop import color_inside
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

INFO, COLOR, DEPTH, CROP = 'view.json', 'color.jpg', 'depth.png', 'crop.jpg'
JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)


class ViewInfo(msgspec.Struct, frozen=True):
    kind: Literal['object', 'scene']
    box: Box
    intrinsics: Intrinsics | None
    extends_file: bool  # it was taught to a task that came from a file
    sizes: dict[str, int]  # bytes, by picture: a start can't decode them all to find one cut short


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


def view_files(frame: Frame, box: Box, kind: str, extends_file: bool) -> dict[str, bytes]:
    files = {COLOR: _jpeg(frame.color)}
    if frame.depth is not None:
        millimetres = to_millimetres(frame.depth)
        files[DEPTH] = cv2.imencode('.png', millimetres)[1].tobytes()
    sizes = {name: len(data) for name, data in files.items()}
    info = ViewInfo(kind, box, frame.intrinsics, extends_file, sizes)  # type: ignore[arg-type]
    # The crop is for people, who look through the folder for a wrong view.
    crop = _jpeg(color_inside(frame, box))
    return files | {CROP: crop, INFO: msgspec.json.encode(info, enc_hook=float)}


def write_synced(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).write_bytes(data)
    sync(*(folder / name for name in files), folder)


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _jpeg(color: np.ndarray) -> bytes:
    return cv2.imencode('.jpg', cv2.cvtColor(color, cv2.COLOR_RGB2BGR), JPEG)[1].tobytes()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, 'little')
