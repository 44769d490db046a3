"""Read a mesh file whole. trimesh passes over a missing texture, part or end in silence."""

from __future__ import annotations

import io
import json
import os
import re
import struct
import subprocess
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

import numpy as np
import trimesh
from collada import Collada, DaeError
from collada.geometry import BoundGeometry
from collada.material import Map
from collada.polylist import BoundPolylist
from collada.triangleset import BoundTriangleSet
from PIL import Image
from trimesh.visual.color import linear_to_srgb

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.files import ANY_SIDE, opened
from triathlon_ros.rendering.paint import REPEAT, WHITE, Paint, Texture, paint_of, painted
from triathlon_ros.rendering.surfels import surfels_of

MAX_BYTES = 200 * 2**20
# A small file can repeat its parts without end.
MAX_PARTS, MAX_FACES = 20_000, 12_000_000
MAX_COLLAPSED = 0.002
# The share of an open OBJ's vertices that may belong to no face. With more, faces are missing.
MAX_LOOSE = 0.02
# Windows programs write a name in the system's code page, and unpacking renames the file to UTF-8.
CODE_PAGES = ('gbk', 'cp932', 'cp949', 'cp950', 'cp1250', 'cp1251', 'cp1252')
STL_HEADER, STL_FACE = 84, 50

Json = dict[str, Any]
DRACO = 'KHR_draco_mesh_compression'
UNSUPPORTED = {'EXT_meshopt_compression', 'KHR_meshopt_compression', 'EXT_mesh_gpu_instancing'}
# What stands for 1 in a normalized accessor of glTF, by its componentType.
FULL_SCALE = {5120: 127, 5121: 255, 5122: 32767, 5123: 65535}

PATH_3MF = '{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path'
UNITS_3MF = {
    'micron': 1e-6,
    'millimeter': 1e-3,
    'centimeter': 0.01,
    'inch': 0.0254,
    'foot': 0.3048,
    'meter': 1.0,
}

# In a process of its own, since a damaged file can crash it, and it only prints what it skips.
# The tolerances are in millimetres and radians. Threads could change the order of the faces.
STEP_TO_GLB = """
import sys, cascadio
glb = cascadio.load(sys.stdin.buffer.read(), tol_linear=0.05, tol_angular=0.25, use_parallel=False)
with open(sys.argv[1], 'wb') as file:
    file.write(glb)
"""
STEP_SKIPPED = (b'Unresolved Reference', b'Undefined Parsing')


def read_shape(path: Path) -> tuple[trimesh.Trimesh, Source]:
    """With its parts where the file puts them; and the unit and other files that it names."""
    source = Source(path)
    if path.stat().st_size > MAX_BYTES:
        raise source.too_large(f'{MAX_BYTES >> 20} MB')
    try:
        shape = _joined(_READERS[path.suffix.lower()](source), source)
    except BadData:
        raise
    except Exception as error:  # Each parser fails in its own way.
        unknown = f"{path} can't be read as a mesh, and may be damaged or cut short: {error}"
        raise BadData(source.fault or unknown) from None
    if not np.isfinite(shape.vertices).all():
        raise BadData(f'{path} is damaged: it has a vertex that is no number; export it again')
    if not shape.area > 0:
        raise BadData(
            f'{path} has no faces; it may be cut short, or a point cloud, which must be a PLY'
        )
    if source.fault:
        raise BadData(source.fault)
    if (collapsed := _collapsed_faces(shape)) > max(MAX_COLLAPSED * len(shape.faces), 1):
        raise BadData(f'{path} is damaged: {collapsed} faces lie in one point; copy it again')
    # A stray face without area would stretch the bounds.
    shape.update_faces(shape.area_faces > 0)
    shape.remove_unreferenced_vertices()
    return shape.process(), source


def _joined(found: Iterable[trimesh.Trimesh], source: Source) -> trimesh.Trimesh:
    parts, count = [], 0
    for part in found:
        parts.append(part)
        count += len(part.faces)
        if len(parts) > MAX_PARTS or count > MAX_FACES:
            raise source.too_large(f'{MAX_PARTS:,} parts and {MAX_FACES:,} faces')
    if not (parts := [each for each in parts if len(each.faces)]):
        return trimesh.Trimesh()
    if len(parts) == 1:
        return painted(parts[0], paint_of(parts[0]))
    geometry = trimesh.util.append_faces([p.vertices for p in parts], [p.faces for p in parts])
    paint = Paint.joined([paint_of(each) for each in parts])
    return painted(trimesh.Trimesh(*geometry, process=False), paint)


def _collapsed_faces(shape: trimesh.Trimesh) -> int:
    """In any one point. That is what a stretch of zeros makes of a binary file."""
    corners = shape.triangles
    points = corners[(corners == corners[:, :1]).all(axis=(1, 2)), 0]
    return int(np.unique(points, axis=0, return_counts=True)[1].max(initial=0))


def _text_of(data: bytes) -> str:
    """Bytes that are no UTF-8 stay as they are, so that names still match."""
    encoding = 'utf-16' if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else 'utf-8-sig'
    return io.TextIOWrapper(io.BytesIO(data), encoding, 'surrogateescape').read()


class Source:
    """A mesh file, and the resolver that finds the files it names, also by another PC's paths."""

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
        return _text_of(file.read_bytes()) if file.suffix.lower() == '.mtl' else file.read_bytes()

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


def _read_stl(source: Source) -> list[trimesh.Trimesh]:
    data = source.path.read_bytes()
    count = int.from_bytes(data[STL_HEADER - 4 : STL_HEADER], 'little')
    # Text, read as a count, promises gigabytes.
    if len(data) < (end := STL_HEADER + STL_FACE * count):
        # Exporters also write "end solid", and the decimal commas of their locale.
        text = re.sub(r'(?i)end solid', 'endsolid', _text_of(data)).replace(',', '.')
        data = text.encode('ascii', 'replace')
        if b'endsolid' not in data.rstrip(b' \t\n\0\x1a').rpartition(b'\n')[2].lower():
            raise source.cut_short('it has fewer faces than it says, or does not end in "endsolid"')
    elif (extra := len(data[end:].rstrip(b' \r\n\0\x1a'))) >= STL_FACE - 2:
        raise BadData(
            f'{source.path} is damaged: it goes on for {extra} bytes after its {count} faces; '
            'export it again'
        )
    return _parts(io.BytesIO(data[:end]), 'stl', source)


def _read_ply(source: Source) -> list[trimesh.Trimesh]:
    start, end, body = source.path.read_bytes().partition(b'end_header')
    header = _text_of(start)
    if 'format ascii' in header:
        promised = sum(map(int, re.findall(r'(?m)^element \S+ (\d+)', header)))
        if (lines := body.strip().count(b'\n') + 1) < promised:
            raise source.cut_short(f'it has {lines} of {promised} lines')
    names = re.findall(r'(?im)^comment\s+TextureFile\s+(.*)', header)
    textures = tuple(Texture(source.image(name)) for name in names)
    bare = re.sub(r'(?m)^(comment|obj_info).*\n', '', header).encode() + end + body
    try:
        parts = _parts(io.BytesIO(bare), 'ply', source)
    except ValueError:  # Some writers end a binary file with a newline, which trimesh counts.
        parts = _parts(io.BytesIO(re.sub(rb'\r?\n\Z', b'', bare)), 'ply', source)
    for part in parts:
        if textures and (uv := getattr(part.visual, 'uv', None)) is not None:
            paint = Paint.of(len(part.faces), WHITE, textures[0], np.asarray(uv)[part.faces])
            if len(textures) > 1:
                paint = replace(paint, pages=_pages(part, len(names), source), textures=textures)
            painted(part, paint)
    return parts


def _read_obj(source: Source) -> list[trimesh.Trimesh]:
    # trimesh skips a line that is indented or has tabs, and fails on a comment after numbers.
    text = _text_of(source.path.read_bytes()).replace('\t', ' ')
    text = re.sub(r'(?m)^ *((?:f|v[nt]?) [^#\n]*)#.*|^ +', r'\1', text)
    last = text.rstrip().rpartition('\n')[2].lower().split() or ['']
    is_half_a_face = last[0] == 'f' and (
        len(last) < 4 or len({corner.rstrip('/').count('/') for corner in last[1:]}) > 1
    )
    if is_half_a_face:
        raise source.cut_short('its last face is missing')
    if last[0] in ('v', 'vn', 'vt'):
        raise source.cut_short('it ends in vertices that no face uses')
    parts = _parts(io.StringIO(text), 'obj', source)
    # An OBJ states no counts. What shows is vertices that no face uses, and an open surface.
    elements = ' '.join(re.findall(r'(?m)^[flp] (.*)', text))
    used = set(re.findall(r'(?a)(?<![-/\d])-?\d+', elements))
    vertices = len(re.findall(r'(?m)^v ', text))
    loose = 0 if '-' in elements else vertices - len(used)
    if parts and not source.fault and loose > MAX_LOOSE * vertices * text.endswith('\n'):
        triangles = np.concatenate([each.triangles for each in parts])
        if not trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)).is_watertight:
            raise source.cut_short(f'{loose} of its {vertices} vertices belong to no face')
    return parts


def _parts(stream: IO, file_type: str, source: Source) -> list[trimesh.Trimesh]:
    scene = trimesh.load_scene(stream, file_type, resolver=source, process=False)
    parts = scene.dump()
    if file_type == 'ply' and len(parts) == 1 and isinstance(parts[0], trimesh.PointCloud):
        return [surfels_of(parts[0], source.path)]
    return [each for each in parts if isinstance(each, trimesh.Trimesh)]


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


def _read_gltf(source: Source) -> Iterator[trimesh.Trimesh]:
    source.unit = 1.0
    return _gltf_parts(source.path.read_bytes(), source)


def _gltf_parts(data: bytes, source: Source) -> Iterator[trimesh.Trimesh]:
    """trimesh reads the geometry, and drops much of what decides a colour."""
    tree, buffers = _unpacked(data, source)
    # Instancing is seldom marked as required, though all but one instance is lost without it.
    used = {*tree.get('extensionsUsed', ())} & {'EXT_mesh_gpu_instancing'}
    if needed := UNSUPPORTED & {*tree.get('extensionsRequired', ()), *used}:
        raise BadData(f"{source.path} uses {min(needed)}, which can't be read; export it without")
    materials = tree.get('materials', [])
    primitives = [each for mesh in tree.get('meshes', ()) for each in mesh['primitives']]
    bases = [_BaseColor(tree, each, materials) for each in primitives]
    # A material for each primitive: its name leads back from trimesh's part to its colour.
    tree['materials'] = [{'name': str(n), **base.image} for n, base in enumerate(bases)]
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
            base = bases[int(part.visual.material.name)]
            if base.is_draco and not part.vertices.any():
                raise BadData(f'{source.path}: its Draco data is damaged, or DracoPy is missing')
            vertices = trimesh.transform_points(part.vertices / base.scales['POSITION'], transform)
            paint = base.paint(part, textures, source)
            yield painted(trimesh.Trimesh(vertices, part.faces, process=False), paint)


def _unpacked(data: bytes, source: Source) -> tuple[Json, bytes]:
    """Its JSON, and the chunks that follow that in a GLB."""
    if not data.startswith(b'glTF'):
        return json.loads(_text_of(data)), b''
    version, length, end = struct.unpack_from('<III', data, 4)
    if version != 2:
        raise BadData(f'{source.path} is glTF {version}; export it as glTF 2')
    if len(data) < length:
        raise source.cut_short(f'it has {len(data)} of {length} bytes')
    return json.loads(_text_of(data[20 : 20 + end])), data[20 + end : length]


class _BaseColor:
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


def _read_step(source: Source) -> Iterator[trimesh.Trimesh]:
    data = _text_of(source.path.read_bytes()).encode(errors='replace')
    if b'END-ISO-10303-21' not in data:
        raise source.cut_short('it does not end in "END-ISO-10303-21"')
    with TemporaryDirectory() as folder:
        file = Path(folder, 'converted.glb')
        done = subprocess.run(
            [sys.executable, '-c', STEP_TO_GLB, file], input=data, capture_output=True
        )
        if done.returncode > 0:
            cause = done.stderr.decode(errors='replace').strip().rpartition('\n')[2]
            raise BadData(f"{source.path} can't be converted to a mesh: {cause}")
        is_whole = not (done.returncode or any(each in done.stdout for each in STEP_SKIPPED))
        if not (is_whole and (glb := file.read_bytes())):
            raise BadData(f'{source.path} is damaged, or holds no surface; export it again')
    # Whatever the file's unit, the GLB is in metres, with the file's own axes.
    source.unit = 0.001
    return (part.apply_scale(1000) for part in _gltf_parts(glb, source))


def _read_dae(source: Source) -> Iterator[trimesh.Trimesh]:
    """As RViz reads a URDF's: in its declared unit, and not rotated by its `up_axis`."""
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


def _read_3mf(source: Source) -> Iterator[trimesh.Trimesh]:
    """Without its colours. trimesh would keep a printer's supports, and skip a missing part."""
    with ZipFile(source.path) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
            raise source.too_large(f'{MAX_BYTES >> 20} MB when unpacked')
        files = {name.lower(): archive.read(name) for name in archive.namelist()}
    xml = cache(lambda name: fromstring(files[name.lstrip('/').lower()]))
    objects = cache(lambda name: {e.get('id'): e for e in xml(name).iterfind('*/{*}object')})

    def placed(use: Element, model: str, outer: np.ndarray) -> Iterator[trimesh.Trimesh]:
        """Of a build item or a component in the file `model`."""
        model, transform = use.get(PATH_3MF, model), np.eye(4)
        if numbers := use.get('transform'):
            transform[:3] = np.array(numbers.split(), float).reshape(4, 3).T
        if (part := objects(model).get(use.get('objectid'))) is None:
            raise BadData(f'{source.path} lacks its part {use.get("objectid")}; export it again')
        if part.get('type') in ('support', 'solidsupport'):
            return
        for component in part.iterfind('*/{*}component'):
            yield from placed(component, model, outer @ transform)
        vertices = [[float(e.attrib[k]) for k in 'xyz'] for e in part.iterfind('.//{*}vertex')]
        faces = [[int(e.attrib[f'v{k}']) for k in '123'] for e in part.iterfind('.//{*}triangle')]
        yield trimesh.Trimesh(vertices, faces, process=False).apply_transform(outer @ transform)

    links = (each.attrib for each in xml('_rels/.rels'))
    root = next(each['Target'] for each in links if each['Type'].endswith('/3dmodel'))
    source.unit = UNITS_3MF[xml(root).get('unit', 'millimeter')]
    for item in xml(root).iterfind('{*}build/{*}item'):
        yield from placed(item, root, np.eye(4))


# Each gives the file's parts, where the file puts them.
_READERS: dict[str, Callable[[Source], Iterable[trimesh.Trimesh]]] = {
    '.stl': _read_stl,
    '.ply': _read_ply,
    '.obj': _read_obj,
    '.3mf': _read_3mf,
    '.glb': _read_gltf,
    '.gltf': _read_gltf,
    '.step': _read_step,
    '.stp': _read_step,
    '.dae': _read_dae,
}
