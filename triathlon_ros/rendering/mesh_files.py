"""Read a mesh file whole: trimesh passes over a missing texture, or a missing end, in silence."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

import numpy as np
import trimesh

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.files import ANY_SIDE, opened

MAX_BYTES = 200 * 2**20
# The share of an open OBJ's vertices that may belong to no face. With more, faces are missing.
MAX_LOOSE = 0.02
MAX_COLLAPSED = 0.002


def read_shape(path: Path) -> tuple[trimesh.Trimesh, list[Path]]:
    """With its parts where the file puts them; and the material and texture files that it uses."""
    if path.stat().st_size > MAX_BYTES:
        raise BadData(f'{path} is above the limit of {MAX_BYTES >> 20} MB; simplify the mesh')
    companions = _Companions(path)
    try:
        shape = trimesh.load_mesh(path, resolver=companions, process=False)
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        fault = companions.fault or f"{path} can't be read as a mesh, and may be cut short: {error}"
        raise BadData(fault) from None
    if not np.isfinite(shape.vertices).all():
        raise BadData(f'{path} is damaged: it has a vertex that is no number; export it again')
    if not shape.area > 0:
        raise BadData(f'{path} has no faces; it may be cut short, or a point cloud')
    if companions.fault:
        raise BadData(companions.fault)
    if sign := _sign_of_a_cut(path, shape):
        raise BadData(f'{path} is cut short: {sign}; copy or export it again')
    if (collapsed := _collapsed_faces(shape)) > max(MAX_COLLAPSED * len(shape.faces), 1):
        raise BadData(f'{path} is damaged: {collapsed} faces lie in one point; copy it again')
    # A stray face without area would stretch the bounds.
    shape.update_faces(shape.area_faces > 0)
    shape.remove_unreferenced_vertices()
    return shape.process(), companions.found


def _collapsed_faces(shape: trimesh.Trimesh) -> int:
    """In any one point. That is what a stretch of zeros makes of a binary file."""
    corners = shape.triangles
    points = corners[(corners == corners[:, :1]).all(axis=(1, 2)), 0]
    return int(np.unique(points, axis=0, return_counts=True)[1].max(initial=0))


class _Companions:
    """A resolver for trimesh. A name may be a path on the computer that made the mesh."""

    def __init__(self, mesh: Path) -> None:
        self._mesh, self.fault = mesh, ''
        self.found: list[Path] = []

    def get(self, name: str) -> bytes:
        try:
            self.found.append(file := self._find(name.strip()))
            if file.suffix.lower() not in ('.mtl', '.bin'):
                with opened(file, enough=ANY_SIDE) as texture:
                    texture.load()
        except BadInput as error:
            self.fault = self.fault or str(error)
            raise
        return file.read_bytes()

    __getitem__ = get

    def _find(self, name: str) -> Path:
        folder = self._mesh.parent
        # In an MTL file, options such as "-s 1 1 1" may come first.
        plain = re.sub(r'^(-[a-z]+(\s+([-.\d]+|on|off))+\s+)+', '', name).strip('"')
        parts = PurePosixPath(plain.replace('\\', '/')).parts
        tails = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
        if found := next(filter(Path.is_file, tails), None):
            return found
        for pattern in ('*', '*/*'):
            alike = [
                f for f in folder.glob(pattern) if f.name.lower() == ''.join(parts[-1:]).lower()
            ]
            if len(alike) == 1:
                return alike[0]
        raise BadInput(
            f'{self._mesh} needs {name}, which is missing; put it beside the mesh, '
            'or remove the line that names it to do without its colours'
        )


def _sign_of_a_cut(path: Path, shape: trimesh.Trimesh) -> str | None:
    """Of a text file. The parsers of the binary ones check the length themselves."""
    data, suffix = path.read_bytes(), path.suffix.lower()
    last = data.rstrip().rpartition(b'\n')[2].lower().split()
    if suffix == '.stl' and len(data) != 84 + 50 * int.from_bytes(data[80:84], 'little'):
        return None if b'endsolid' in last else 'it does not end in "endsolid"'
    if suffix == '.ply' and b'format ascii' in data[:100]:
        header, _, body = data.partition(b'end_header')
        promised = sum(map(int, re.findall(rb'(?m)^element \S+ (\d+)', header)))
        lines = body.strip().count(b'\n') + 1
        return f'it has {lines} of {promised} lines' if lines < promised else None
    if suffix != '.obj':
        return None
    is_half_a_face = last[0] == b'f' and (
        len(last) < 4 or len({corner.rstrip(b'/').count(b'/') for corner in last[1:]}) > 1
    )
    if is_half_a_face or last[0] in (b'v', b'vn', b'vt'):
        return 'its last face is missing'
    # An OBJ states no counts. What shows is vertices that no face uses, and an open surface.
    elements = b' '.join(re.findall(rb'(?m)^[ \t]*[flp][ \t](.*)', data))
    used = set(re.findall(rb'(?<![-/\d])-?\d+', elements))
    vertices = len(re.findall(rb'(?m)^[ \t]*v[ \t]', data))
    loose = 0 if b'-' in elements else vertices - len(used)
    if loose <= MAX_LOOSE * vertices * data.endswith(b'\n'):
        return None
    is_closed = trimesh.Trimesh(shape.vertices, shape.faces).is_watertight
    return None if is_closed else f'{loose} of its {vertices} vertices belong to no face'
