"""3MF, with its materials and production extensions. trimesh reads none of its colours."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

import numpy as np
import trimesh
from PIL import Image

from triathlon_ros.rendering.formats.source import MAX_BYTES, Source
from triathlon_ros.rendering.paint import CLAMP, MIRROR, REPEAT, WHITE, Paint, Texture, painted

UNITS = {
    **{'micron': 1e-6, 'millimeter': 0.001, 'centimeter': 0.01},
    **{'inch': 0.0254, 'foot': 0.3048, 'meter': 1.0},
}
WRAPS = {'wrap': REPEAT, 'mirror': MIRROR, 'clamp': CLAMP, 'none': CLAMP}
PATH = '{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path'


def read(source: Source) -> Iterator[trimesh.Trimesh]:
    with ZipFile(source.path) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
            raise source.too_large(f'{MAX_BYTES >> 20} MB when unpacked')
        package = _Package({name.lower(): archive.read(name) for name in archive.namelist()})
    links = package.xml('_rels/.rels')
    root = next(each.attrib['Target'] for each in links if each.attrib['Type'].endswith('/3dmodel'))
    source.unit = UNITS[package.xml(root).get('unit', 'millimeter')]
    for item in package.xml(root).iterfind('{*}build/{*}item'):
        yield from package.placed(item, root, np.eye(4))


class _Package:
    def __init__(self, files: dict[str, bytes]) -> None:
        self._file = lambda name: files[name.lstrip('/').lower()]
        self.xml = cache(lambda name: fromstring(self._file(name)))
        self._resources = cache(
            lambda name: {e.get('id'): e for e in self.xml(name).iterfind('{*}resources/*')}
        )
        self._groups = cache(self._group)

    def placed(self, use: Element, model: str, outer: np.ndarray) -> Iterator[trimesh.Trimesh]:
        """Of a build item or a component in the file `model`."""
        model, transform = use.get(PATH, model), np.eye(4)
        if numbers := use.get('transform'):
            transform[:3] = np.array(numbers.split(), float).reshape(4, 3).T
        thing, transform = self._resources(model)[use.get('objectid')], outer @ transform
        if thing.get('type') in ('support', 'solidsupport'):
            return
        for component in thing.iterfind('{*}components/{*}component'):
            yield from self.placed(component, model, transform)
        vertices = _table(thing.findall('{*}mesh/{*}vertices/{*}vertex'), 'x y z', float)
        by_group: dict[str | None, list[Element]] = {}
        for triangle in thing.iterfind('{*}mesh/{*}triangles/{*}triangle'):
            by_group.setdefault(triangle.get('pid', thing.get('pid')), []).append(triangle)
        for group, triangles in by_group.items():
            firsts = [each.get('p1', thing.get('pindex', '0')) for each in triangles]
            entries = [
                (first, each.get('p2', first), each.get('p3', first))
                for first, each in zip(firsts, triangles, strict=True)
            ]
            paint = self._paint(model, group, np.array(entries, int))
            placed = trimesh.transform_points(vertices, transform)
            faces = _table(triangles, 'v1 v2 v3', int)
            yield painted(trimesh.Trimesh(placed, faces, process=False), paint)

    def _paint(self, model: str, group: str | None, entries: np.ndarray) -> Paint:
        table, texture = self._groups(model, group)
        if table is None:
            return Paint.of(len(entries), WHITE)
        if texture:
            return Paint.of(len(entries), WHITE, texture, table[entries])
        return Paint.of(len(entries), table[entries])

    def _group(self, model: str, number: str | None) -> tuple[np.ndarray | None, Texture | None]:
        """Its colours, or its coordinates in a texture."""
        if number is None or (group := self._resources(model).get(number)) is None:
            return None, None
        if 'pids' in group.attrib:
            # Of several layers, the top one is taken as opaque.
            layers = group.attrib['pids'].split()
            table, texture = self._groups(model, layers[-1])
            rows = [[*each.attrib['pindices'].split(), *'0' * len(layers)] for each in group]
            return None if table is None else table[
                [int(r[len(layers) - 1]) for r in rows]
            ], texture
        if 'texid' in group.attrib:
            picture = self._resources(model)[group.get('texid')]
            wraps = tuple(WRAPS[picture.get(f'tilestyle{axis}', 'wrap')] for axis in 'uv')
            image = Image.open(io.BytesIO(self._file(picture.get('path'))))
            return _table([*group], 'u v', float), Texture(image, wraps)
        codes = [each.get('color', each.get('displaycolor', '#FFFFFF')) for each in group]
        return np.array([[*bytes.fromhex(code[1:7])] for code in codes]), None


def _table(elements: list[Element], columns: str, dtype: type) -> np.ndarray:
    names = columns.split()
    return np.array([[each.attrib[name] for name in names] for each in elements], dtype)
