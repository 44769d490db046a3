"""COLLADA, as RViz reads a URDF's: in its declared unit, and not turned by its `up_axis`."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element

import numpy as np
import trimesh
from collada import Collada, DaeError
from collada.geometry import BoundGeometry
from collada.material import Map
from collada.polylist import BoundPolylist
from collada.triangleset import BoundTriangleSet

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats.source import MAX_PARTS, Source
from triathlon_ros.rendering.paint import WHITE, Paint, Texture, painted


def read(source: Source) -> Iterator[trimesh.Trimesh]:
    # Faults in lights and effects are common, and matter only if a part is lost by them.
    document = Collada(io.BytesIO(source.path.read_bytes()), ignore=[DaeError])
    source.unit = document.assetInfo.unitmeter or 1.0
    geometries = _geometries(document, source)
    texture = cache(lambda name: Texture(source.image(name)))
    for primitive in (each for geometry in geometries for each in geometry.primitives()):
        if not isinstance(primitive, BoundPolylist | BoundTriangleSet) or not len(primitive):
            continue
        own = primitive.original
        if isinstance(primitive, BoundPolylist):
            primitive, own = primitive.triangleset(), own.triangleset()
        count, diffuse = len(primitive), primitive.material and primitive.material.effect.diffuse
        if isinstance(diffuse, Map) and own.texcoordset:
            uv = own.texcoordset[0][own.texcoord_indexset[0]][..., :2]
            paint = Paint.of(count, WHITE, texture(diffuse.sampler.surface.image.path), uv)
        elif own.sources.get('COLOR'):
            offset, *_, colors = own.sources['COLOR'][0]
            paint = Paint.of(count, 255 * colors.data[own.index[..., offset]][..., :3])
        else:
            is_plain = diffuse is not None and not isinstance(diffuse, Map)
            paint = Paint.of(count, 255 * np.array(diffuse)[:3] if is_plain else WHITE)
        shape = trimesh.Trimesh(primitive.vertex, primitive.vertex_index, process=False)
        yield painted(shape, paint)


def _geometries(document: Collada, source: Source) -> list[BoundGeometry]:
    """One for each instance in the scene. pycollada leaves out those that it can't load."""
    nodes = {f'#{each.get("id")}': each for each in document.xmlnode.iter(document.tag('node'))}

    @cache
    def instances(node: Element | None) -> int:
        if node is None:
            return 1
        own = node.findall('.//{*}instance_geometry') + node.findall('.//{*}instance_controller')
        linked = node.iterfind('.//{*}instance_node')
        return len(own) + sum(instances(nodes.get(each.get('url', ''))) for each in linked)

    if scene := document.scene or next(iter(document.scenes), None):
        if (count := instances(scene.xmlnode)) > MAX_PARTS:
            raise source.too_large(f'{MAX_PARTS:,} parts')
        if len(geometries := [*scene.objects('geometry')]) == count:
            return geometries
    cause = next(iter(document.errors), 'it has no scene, or a skinned mesh')
    raise BadData(f"{source.path} has a part that can't be read: {cause}")
