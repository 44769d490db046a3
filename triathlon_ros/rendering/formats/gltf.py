"""glTF and GLB. trimesh reads the geometry, and drops much of what decides a colour."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import trimesh
from trimesh.visual.color import linear_to_srgb

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats.source import Source, text_of
from triathlon_ros.rendering.paint import REPEAT, Paint, Texture, painted

Json = dict[str, Any]
DRACO = 'KHR_draco_mesh_compression'
UNSUPPORTED = {'EXT_meshopt_compression', 'KHR_meshopt_compression', 'EXT_mesh_gpu_instancing'}
# What stands for 1 in a normalized accessor, by its componentType.
FULL_SCALE = {5120: 127, 5121: 255, 5122: 32767, 5123: 65535}


def read(source: Source) -> Iterator[trimesh.Trimesh]:
    source.unit = 1.0
    return parts_in(source.path.read_bytes(), source)


def parts_in(data: bytes, source: Source) -> Iterator[trimesh.Trimesh]:
    tree, buffers = _unpacked(data, source)
    # Instancing is seldom marked as required, though all but one instance is lost without it.
    used = {*tree.get('extensionsUsed', ())} & {'EXT_mesh_gpu_instancing'}
    if needed := UNSUPPORTED & {*tree.get('extensionsRequired', ()), *used}:
        raise BadData(f"{source.path} uses {min(needed)}, which can't be read; export it without")
    materials = tree.get('materials', [])
    primitives = [each for mesh in tree.get('meshes', ()) for each in mesh['primitives']]
    looks = [_Look(tree, each, materials) for each in primitives]
    # A material for each primitive: its name leads back from trimesh's part to the look.
    tree['materials'] = [{'name': str(n), **look.image} for n, look in enumerate(looks)]
    for number, primitive in enumerate(primitives):
        primitive['material'] = number
    text = json.dumps(tree).encode()
    head = struct.pack('<4sIII4s', b'glTF', 2, 20 + len(text) + len(buffers), len(text), b'JSON')
    stream = io.BytesIO(head + text + buffers)
    scene = trimesh.load_scene(stream, 'glb', resolver=source, process=False)
    textures: dict[tuple[int, ...], Texture] = {}
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        if isinstance(part := scene.geometry[name], trimesh.Trimesh):
            look = looks[int(part.visual.material.name)]
            if look.is_draco and not part.vertices.any():
                raise BadData(f'{source.path}: its Draco data is damaged, or DracoPy is missing')
            vertices = trimesh.transform_points(part.vertices / look.scales['POSITION'], transform)
            paint = look.paint(part, textures, source)
            yield painted(trimesh.Trimesh(vertices, part.faces, process=False), paint)


def _unpacked(data: bytes, source: Source) -> tuple[Json, bytes]:
    """Its JSON, and the chunks that follow that in a GLB."""
    if not data.startswith(b'glTF'):
        return json.loads(text_of(data)), b''
    version, length, end = struct.unpack_from('<III', data, 4)
    if version != 2:
        raise BadData(f'{source.path} is glTF {version}; export it as glTF 2')
    if len(data) < length:
        raise source.cut_short(f'it has {len(data)} of {length} bytes')
    return json.loads(text_of(data[20 : 20 + end])), data[20 + end : length]


class _Look:
    """A primitive's base colour: the product of a factor, vertex colours and a texture."""

    def __init__(self, tree: Json, primitive: Json, materials: list[Json]) -> None:
        material = materials[primitive['material']] if 'material' in primitive else {}
        former = material.get('extensions', {}).get('KHR_materials_pbrSpecularGlossiness', {})
        pbr = material.get('pbrMetallicRoughness', {})
        self._factor = former.get('diffuseFactor', pbr.get('baseColorFactor', (1, 1, 1)))[:3]
        use = former.get('diffuseTexture', pbr.get('baseColorTexture', {}))
        self.image = {'baseColorTexture': {'index': use['index']}} if use else {}
        self._transform = use.get('extensions', {}).get('KHR_texture_transform', {})
        texture = tree['textures'][use['index']] if use else {}
        sampler = tree['samplers'][texture['sampler']] if 'sampler' in texture else {}
        self._wraps = sampler.get('wrapS', REPEAT), sampler.get('wrapT', REPEAT)

        # trimesh hands over an attribute as it is if its name starts with an underscore.
        uv = f'TEXCOORD_{self._transform.get("texCoord", use.get("texCoord", 0))}'
        names = {'POSITION': 'POSITION', 'COLOR_0': '_color', uv: '_uv'}
        for owner in filter(None, (primitive, primitive.get('extensions', {}).get(DRACO))):
            given = owner['attributes']
            owner['attributes'] = {new: given[old] for old, new in names.items() if old in given}
        self.is_draco = DRACO in primitive.get('extensions', {})
        self.scales = {}
        for name, number in primitive['attributes'].items():
            accessor = tree['accessors'][number]
            is_share = accessor.get('normalized') or name == '_color'
            self.scales[name] = FULL_SCALE.get(accessor['componentType'], 1) if is_share else 1

    def paint(
        self, part: trimesh.Trimesh, textures: dict[tuple[int, ...], Texture], source: Source
    ) -> Paint:
        """`textures` are those that other parts have decoded."""
        given = {
            name: (values / self.scales[name])[part.faces]
            for name, values in part.vertex_attributes.items()
        }
        colors = 255 * linear_to_srgb(given.get('_color', np.ones(3))[..., :3] * self._factor)
        if not self.image or '_uv' not in given:
            return Paint.of(len(part.faces), colors)
        if (image := part.visual.material.baseColorTexture) is None:
            cause = f'{source.path} has a texture that is damaged, or is no PNG, JPEG or WebP'
            raise BadData(source.fault or cause)
        if (key := (id(image), *self._wraps)) not in textures:
            textures[key] = Texture(image, self._wraps)
        angle = self._transform.get('rotation', 0)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        uv = (given['_uv'] * self._transform.get('scale', 1)) @ rotation.T
        # glTF's v runs down the picture.
        uv = (uv + self._transform.get('offset', 0)) * (1, -1) + (0, 1)
        return Paint.of(len(part.faces), colors, textures[key], uv)
