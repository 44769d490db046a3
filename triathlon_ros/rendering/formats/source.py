"""A mesh file as it is being read, and the other files that it names."""

from __future__ import annotations

import io
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from PIL import Image

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.files import ANY_SIDE, opened

MAX_BYTES = 200 * 2**20
# A small file can repeat its parts without end.
MAX_PARTS, MAX_FACES = 20_000, 12_000_000
# Windows programs write a name in the system's code page, and unpacking renames the file to UTF-8.
CODE_PAGES = ('gbk', 'cp932', 'cp949', 'cp950', 'cp1250', 'cp1251', 'cp1252')


def text_of(data: bytes) -> str:
    """Bytes that are no UTF-8 stay as they are, so that names still match."""
    encoding = 'utf-16' if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else 'utf-8-sig'
    return io.TextIOWrapper(io.BytesIO(data), encoding, 'surrogateescape').read()


class Source:
    """Also a resolver for trimesh. A name may be a path on the computer that made the mesh."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unit: float | None = None  # in metres, if the file declares one
        self.companions: list[Path] = []
        self.fault = ''  # trimesh swallows what a resolver raises

    def cut_short(self, sign: str) -> BadData:
        return BadData(f'{self.path} is cut short: {sign}; copy or export it again')

    def too_large(self, limit: str) -> BadData:
        return BadData(f'{self.path} is above the limit of {limit}; simplify the mesh')

    def get(self, name: str) -> bytes | str:
        try:
            self.companions.append(file := self._find(name.strip()))
            if file.suffix.lower() not in ('.mtl', '.bin'):
                with opened(file, enough=ANY_SIDE) as texture:
                    texture.load()
        except BadInput as error:
            self.fault = self.fault or str(error)
            raise
        return text_of(file.read_bytes()) if file.suffix.lower() == '.mtl' else file.read_bytes()

    __getitem__ = get

    def image(self, name: str) -> Image.Image:
        self.get(name)
        return Image.open(self.companions[-1])

    def _find(self, name: str) -> Path:
        # In an MTL file, options such as "-s 1 1 1" may come first.
        plain = re.sub(r'^(-[a-z]+(\s+([-.\d]+|on|off))+\s+)+', '', name).strip('"')
        spellings = [plain, unquote(plain)]
        spellings += [os.fsencode(plain).decode(page, 'replace') for page in CODE_PAGES]
        if found := next(filter(None, map(self._named, dict.fromkeys(spellings))), None):
            return found
        raise BadInput(
            f'{self.path} needs {os.fsencode(name).decode(errors="replace")}, which is missing; '
            'put it beside the mesh, or remove the line that names it to do without its colours'
        )

    def _named(self, name: str) -> Path | None:
        folder = self.path.parent
        parts = PurePosixPath(name.replace('\\', '/')).parts
        tails = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
        if found := next(filter(Path.is_file, tails), None):
            return found
        for pattern in ('*', '*/*'):
            alike = [
                f for f in folder.glob(pattern) if f.name.lower() == ''.join(parts[-1:]).lower()
            ]
            if len(alike) == 1:
                return alike[0]
        return None
