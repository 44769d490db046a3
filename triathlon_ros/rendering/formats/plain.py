"""STL, PLY and OBJ, which declare no unit. trimesh parses them."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from typing import IO

import numpy as np
import trimesh

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats.source import Source, text_of
from triathlon_ros.rendering.paint import WHITE, Paint, Texture, painted

STL_HEADER, STL_FACE = 84, 50
# The share of an open OBJ's vertices that may belong to no face. With more, faces are missing.
MAX_LOOSE = 0.02


def read_stl(source: Source) -> list[trimesh.Trimesh]:
    data = source.path.read_bytes()
    count = int.from_bytes(data[STL_HEADER - 4 : STL_HEADER], 'little')
    # Text, read as a count, promises gigabytes.
    if len(data) < (end := STL_HEADER + STL_FACE * count):
        data = text_of(data).encode('ascii', 'replace')
        if b'endsolid' not in data.rstrip(b' \t\n\0\x1a').rpartition(b'\n')[2].lower():
            raise source.cut_short('it has fewer faces than it says, or does not end in "endsolid"')
    elif (extra := len(data[end:].rstrip(b' \r\n\0\x1a'))) >= STL_FACE - 2:
        raise BadData(
            f'{source.path} is damaged: it goes on for {extra} bytes after its {count} faces; '
            'export it again'
        )
    return _parts(io.BytesIO(data[:end]), 'stl', source)


def read_ply(source: Source) -> list[trimesh.Trimesh]:
    start, end, body = source.path.read_bytes().partition(b'end_header')
    header = text_of(start)
    if 'format ascii' in header:
        promised = sum(map(int, re.findall(r'(?m)^element \S+ (\d+)', header)))
        if (lines := body.strip().count(b'\n') + 1) < promised:
            raise source.cut_short(f'it has {lines} of {promised} lines')
    names = re.findall(r'(?im)^comment\s+TextureFile\s+(.*)', header)
    textures = tuple(Texture(source.image(name)) for name in names)
    bare = re.sub(r'(?m)^(comment|obj_info).*\n', '', header).encode() + end + body
    parts = _parts(io.BytesIO(bare), 'ply', source)
    for part in parts:
        if textures and (uv := getattr(part.visual, 'uv', None)) is not None:
            paint = Paint.of(len(part.faces), WHITE, textures[0], np.asarray(uv)[part.faces])
            if len(textures) > 1:
                paint = replace(paint, pages=_pages(part, len(names), source), textures=textures)
            painted(part, paint)
    return parts


def read_obj(source: Source) -> list[trimesh.Trimesh]:
    text = text_of(source.path.read_bytes())
    last = text.rstrip().rpartition('\n')[2].lower().split() or ['']
    is_half_a_face = last[0] == 'f' and (
        len(last) < 4 or len({corner.rstrip('/').count('/') for corner in last[1:]}) > 1
    )
    if is_half_a_face or last[0] in ('v', 'vn', 'vt'):
        raise source.cut_short('its last face is missing')
    parts = _parts(io.StringIO(text), 'obj', source)
    # An OBJ states no counts. What shows is vertices that no face uses, and an open surface.
    elements = ' '.join(re.findall(r'(?m)^[ \t]*[flp][ \t](.*)', text))
    used = set(re.findall(r'(?a)(?<![-/\d])-?\d+', elements))
    vertices = len(re.findall(r'(?m)^[ \t]*v[ \t]', text))
    loose = 0 if '-' in elements else vertices - len(used)
    if parts and not source.fault and loose > MAX_LOOSE * vertices * text.endswith('\n'):
        triangles = np.concatenate([each.triangles for each in parts])
        if not trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)).is_watertight:
            raise source.cut_short(f'{loose} of its {vertices} vertices belong to no face')
    return parts


def _parts(stream: IO, file_type: str, source: Source) -> list[trimesh.Trimesh]:
    scene = trimesh.load_scene(stream, file_type, resolver=source, process=False)
    return [each for each in scene.dump() if isinstance(each, trimesh.Trimesh)]


def _pages(part: trimesh.Trimesh, count: int, source: Source) -> np.ndarray:
    """The texture of each triangle."""
    faces = part.metadata['_ply_raw']['face']
    if 'texnumber' not in faces['properties']:
        raise BadData(f'{source.path} has {count} textures, and no texnumber on its faces')
    pages = np.ravel(faces['data']['texnumber']).astype(int)
    if pages.max() >= count:
        raise BadData(f'{source.path} uses {pages.max() + 1} textures, and names only {count}')
    # Its polygons have equally many corners, or it would have no texture coordinates.
    corners = len(part.faces) // len(pages) + 2
    return trimesh.geometry.triangulate_quads(pages.clip(-1)[:, None].repeat(corners, 1))[:, 0]
