"""Each format as programs write it. The clamp was modelled in build123d; its STEP is in inches."""

import base64
import io
import json
import os
import shutil
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
import trimesh
from PIL import Image

from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import BadData
from triathlon_ros.rendering import mesh_files
from triathlon_ros.rendering.tugboat import tugboat

FIXTURES = Path(__file__).parents[1] / 'fixtures'
ORANGE, BLUE, GREEN, WHITE = (230, 120, 30), (20, 60, 200), (0, 200, 0), (255, 255, 255)
LINEAR_ORANGE = (0.7913, 0.1878, 0.013)
# A square of 0.1, and the middles of its quarters: top left, top right, bottom left, bottom right.
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
QUARTERS = [(0.025, 0.075, 0), (0.075, 0.075, 0), (0.025, 0.025, 0), (0.075, 0.025, 0)]
CHECKS = [ORANGE, BLUE, GREEN, WHITE]


def png(colors=CHECKS):
    stream = io.BytesIO()
    Image.fromarray(np.resize(np.array(colors, np.uint8), (2, 2, 3))).save(stream, 'png')
    return stream.getvalue()


def mesh_in(path, unit=None):
    (model,) = read_models(path, unit).models.values()
    return model.mesh


def bounds(mesh):
    return np.array([mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)]) - mesh.origin


def assert_colors(mesh, places, expected):
    points, _, colors = mesh.sample(4000, np.random.default_rng(0))
    nearest = np.linalg.norm(points - mesh.origin - np.array(places)[:, None], axis=2).argmin(1)
    np.testing.assert_allclose(colors[nearest], expected, atol=1.5)


def square_gltf(path, pbr, attributes=(), sampler=(), **more):
    """With a second, blue square beside it. `attributes` replace the usual ones."""
    tree = {'asset': {'version': '2.0'}, 'buffers': [], 'bufferViews': [], 'accessors': []}

    def stored(values):
        values = np.asarray(values, 'f4' if isinstance(values, list) else None)
        number, uri = len(tree['buffers']), base64.b64encode(values.tobytes()).decode()
        size = {'byteLength': values.nbytes}
        tree['buffers'].append({'uri': f'data:application/octet-stream;base64,{uri}', **size})
        tree['bufferViews'].append({'buffer': number, **size})
        kind = {'componentType': 5126 if values.dtype == 'f4' else 5123}
        shape = {'count': len(values), 'type': f'VEC{values.shape[1]}'}
        is_share = {'normalized': values.dtype != 'f4'}
        tree['accessors'].append({'bufferView': number, **kind, **shape, **is_share})
        return number

    order = [0, 1, 2, 0, 2, 3]
    usual = {
        'POSITION': [(x / 10, y / 10, 0) for x, y in CORNERS],
        'TEXCOORD_0': [(x, 1 - y) for x, y in CORNERS],
    }
    given = {
        name: stored(values[order] if hasattr(values, 'dtype') else [values[i] for i in order])
        for name, values in (usual | dict(attributes)).items()
    }
    beside = {'attributes': {'POSITION': given['POSITION']}, 'material': 1}
    blue = {'baseColorFactor': [0.007, 0.0452, 0.5776, 1]}
    (path.parent / 'my skin.png').write_bytes(png())
    tree |= {
        'images': [{'uri': 'my%20skin.png'}],
        'samplers': [dict(sampler)],
        'textures': [{'source': 0, 'sampler': 0}],
        'materials': [{'pbrMetallicRoughness': each} for each in (pbr, blue)],
        'meshes': [{'primitives': [e]} for e in ({'attributes': given, 'material': 0}, beside)],
        'nodes': [{'mesh': 0}, {'mesh': 1, 'translation': [0.2, 0, 0]}],
        'scenes': [{'nodes': [0, 1]}],
    }
    path.write_text(json.dumps(tree | more), 'utf-8-sig')
    return path


def textured(**transform):
    return {'baseColorTexture': {'index': 0, 'extensions': {'KHR_texture_transform': transform}}}


@pytest.mark.parametrize(
    ('pbr', 'attributes', 'sampler', 'expected'),
    [
        ({'baseColorFactor': [*LINEAR_ORANGE, 1]}, {}, {}, [ORANGE] * 4),
        ({'baseColorFactor': [0.002, 0.002, 0.1, 1]}, {}, {}, [(7, 7, 89)] * 4),
        ({}, {'COLOR_0': [LINEAR_ORANGE] * 4}, {}, [ORANGE] * 4),
        (
            {'baseColorFactor': [1, 0, 1, 1]},
            {'COLOR_0': (np.array([LINEAR_ORANGE] * 4) * 65535).astype('u2')},
            {},
            [(230, 0, 30)] * 4,
        ),
        (textured(), {}, {}, CHECKS),
        (
            textured() | {'baseColorFactor': [0.5, 1, 0, 1]},
            {},
            {},
            [(169, 120, 0), (11, 60, 0), GREEN, (188, 255, 0)],
        ),
        (textured(offset=[0.5, 0]), {}, {}, [BLUE, ORANGE, WHITE, GREEN]),
        (textured(offset=[0.5, 0]), {}, {'wrapS': 33071}, [BLUE, BLUE, WHITE, WHITE]),
        (textured(offset=[0, 1]), {}, {'wrapT': 33648}, [GREEN, WHITE, ORANGE, BLUE]),
        # The specification's own example: the lower left quarter.
        (textured(offset=[0, 1], rotation=np.pi / 2, scale=[0.5, 0.5]), {}, {}, [GREEN] * 4),
        (textured(texCoord=1), {'TEXCOORD_1': np.full((4, 2), 9000, 'u2')}, {}, [ORANGE] * 4),
    ],
)
def test_gltf_colours_are_as_the_specification_says(tmp_path, pbr, attributes, sampler, expected):
    mesh = mesh_in(square_gltf(tmp_path / 'a.gltf', pbr, attributes, sampler))
    assert_colors(mesh, [*QUARTERS, (0.25, 0.05, 0)], [*expected, BLUE])


def test_what_a_gltf_needs_and_lacks_is_named(tmp_path):
    path = square_gltf(tmp_path / 'a.gltf', {}, extensionsRequired=['EXT_meshopt_compression'])
    with pytest.raises(BadData, match='uses EXT_meshopt_compression'):
        mesh_in(path)
    square_gltf(path, textured(), images=[{'mimeType': 'image/ktx2', 'bufferView': 0}])
    with pytest.raises(BadData, match='no PNG, JPEG or WebP'):
        mesh_in(path)


def test_a_draco_glb_is_read_with_its_texture(tmp_path, monkeypatch):
    visual = trimesh.visual.TextureVisuals(CORNERS, image=Image.open(io.BytesIO(png())))
    visual.material.diffuse = np.array([255] * 4, np.uint8)
    square = trimesh.Trimesh(np.c_[CORNERS / 10, [0] * 4], [(0, 1, 2), (0, 2, 3)], visual=visual)
    square.export(path := tmp_path / 'a.glb', extension_draco=True)
    assert b'KHR_draco' in path.read_bytes()
    assert_colors(mesh_in(path), QUARTERS, CHECKS)
    monkeypatch.setitem(sys.modules, 'DracoPy', None)
    with pytest.raises(BadData, match='DracoPy is missing'):
        mesh_in(path)


@pytest.mark.parametrize('is_binary', [False, True])
@pytest.mark.parametrize('polygons', [[(0, 1, 2), (0, 2, 3)], [(0, 1, 2, 3)]])
def test_each_page_of_a_ply_s_texture_is_read(tmp_path, polygons, is_binary):
    def row(*fields):
        if is_binary:
            return b''.join(np.array(values, dtype).tobytes() for dtype, values in fields)
        return ' '.join(str(v) for _, values in fields for v in np.ravel(values)).encode() + b'\n'

    (tmp_path / 'one.png').write_bytes(png())
    (tmp_path / 'page two.png').write_bytes(png([BLUE]))
    header = (
        f'ply\nformat {"binary_little_endian" if is_binary else "ascii"} 1.0\ncomment Größe\n'
        'comment TextureFile one.png\ncomment TextureFile page two.png\nelement vertex 8\n'
        f'property float x\nproperty float y\nproperty float z\nelement face {2 * len(polygons)}\n'
        'property list uchar int vertex_indices\nproperty list uchar float texcoord\n'
        'property int texnumber\nend_header\n'
    )
    rows = [row(('f4', (100 * x + shift, 100 * y, 0))) for shift in (0, 200) for x, y in CORNERS]
    for page in (0, 1):
        for each in np.array(polygons):
            corners = ('u1', len(each)), ('i4', each + 4 * page)
            rows.append(row(*corners, ('u1', 2 * len(each)), ('f4', CORNERS[each]), ('i4', page)))
    (path := tmp_path / 'scan.ply').write_bytes(header.encode('cp1252') + b''.join(rows))
    assert_colors(mesh_in(path), [*QUARTERS, (0.22, 0.07, 0)], [*CHECKS, BLUE])
    assert not read_models(tmp_path).left_out
    (tmp_path / 'one.png').unlink()
    with pytest.raises(BadData, match=r'one\.png, which is missing'):
        mesh_in(path)


@pytest.mark.parametrize('form', ['stl', 'stl_ascii', 'glb'])
@pytest.mark.parametrize('tail', [b'\0\0', b'\r\n', b'\x1a', bytes(500)])
def test_bytes_after_the_end_change_nothing(tmp_path, form, tail):
    tugboat().export(path := tmp_path / f'boat.{form[:3]}', form)
    clean = mesh_in(path, 'mm').digest
    path.write_bytes(path.read_bytes() + tail)
    assert mesh_in(path, 'mm').digest == clean


@pytest.mark.parametrize(('old', 'new'), [(' ', '\t'), ('\nf', '\n  f'), ('\n', ' # a note\n')])
def test_an_obj_s_tabs_indents_and_comments_change_nothing(tmp_path, old, new):
    text = trimesh.creation.box((100, 60, 30)).export(file_type='obj')
    (path := tmp_path / 'box.obj').write_text(text)
    clean = mesh_in(path).digest
    path.write_text(text.replace(old, new))
    assert mesh_in(path).digest == clean


def test_an_stl_with_more_faces_than_it_says_is_refused(tmp_path):
    data = tugboat().export(file_type='stl')
    (tmp_path / 'boat.stl').write_bytes(data + data[-50:])
    with pytest.raises(BadData, match='goes on for'):
        mesh_in(tmp_path)


@pytest.mark.parametrize(
    ('name', 'encoding', 'on_disk'),
    [
        ('part', 'utf-8-sig', 'utf-8'),
        ('零件', 'utf-16', 'utf-8'),
        ('零件', 'gbk', 'utf-8'),
        ('零件', 'gbk', 'gbk'),
        ('表示板', 'cp932', 'utf-8'),
        ('Gehäuse', 'cp1252', 'utf-8'),
    ],
)
def test_an_obj_is_read_in_the_encoding_that_it_was_saved_in(tmp_path, name, encoding, on_disk):
    stem = os.fsdecode(name.encode(on_disk))
    (tmp_path / f'{stem}.png').write_bytes(png())
    (tmp_path / '螺栓.mtl').write_text('newmtl other\n')
    (tmp_path / f'{stem}.mtl').write_text(f'newmtl {name}\nmap_Kd {name}.png\n', encoding)
    points = ''.join(f'v {100 * x} {100 * y} 0\nvt {x} {y}\n' for x, y in CORNERS)
    text = f'{points}mtllib {name}.mtl\nusemtl {name}\nf 1/1 2/2 3/3 4/4\n'
    (tmp_path / 'a.obj').write_text(text, encoding, newline='\r\n')
    assert_colors(mesh_in(tmp_path), QUARTERS, CHECKS)


@pytest.mark.parametrize('name', ['clamp.step', 'clamp.STP', 'clamp.3MF'])
@pytest.mark.parametrize('unit', [None, 'cm'])
def test_an_assembly_keeps_its_unit_places_and_colours(tmp_path, name, unit):
    if not (is_3mf := name.endswith('3MF')):
        pytest.importorskip('cascadio')
    path = Path(shutil.copy(FIXTURES / f'clamp.{"3mf" if is_3mf else "step"}', tmp_path / name))
    mesh, inches = mesh_in(path, unit), np.array([(-2, -1, -0.25), (2, 2, 1.25)])
    np.testing.assert_allclose(bounds(mesh), 0.0254 * inches, atol=1e-4)
    if is_3mf:
        assert not mesh.is_painted
    else:
        assert_colors(mesh, [(-0.04, 0, 0), (0.038, 0, 0.03), (0, 0.05, 0)], [ORANGE, BLUE, BLUE])
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(BadData, match='cut short'):
        mesh_in(path)


@pytest.mark.parametrize('lost', [slice(5000, 6000), slice(11000, 11200)])
def test_a_damaged_step_file_is_refused_without_a_crash(tmp_path, lost):
    pytest.importorskip('cascadio')
    data = bytearray((FIXTURES / 'clamp.step').read_bytes())
    del data[lost]
    (tmp_path / 'clamp.step').write_bytes(data)
    with pytest.raises(BadData, match=r'clamp\.step is damaged'):
        mesh_in(tmp_path)


def test_a_step_file_gives_way_to_its_export_and_names_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'cascadio', None)
    shutil.copy(FIXTURES / 'clamp.step', tmp_path)
    with pytest.raises(BadData, match=r'clamp\.step.*pip install cascadio'):
        read_models(tmp_path)
    shutil.copy(FIXTURES / 'clamp.3mf', tmp_path)
    tugboat().export(tmp_path / 'Clamp.stl')
    dataset = read_models(tmp_path)
    assert [*dataset.models] == ['Clamp'] and '2 models beside a mesh' in next(dataset.notes())


def write_3mf(path, copies=1, unit='centimeter'):
    """A square of 10 units, in a file of its own; and a rotated one beside it."""
    space = 'xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06"'
    triangles = ''.join(f'<triangle v1="0" v2="{b}" v3="{b + 1}"/>' for b in (1, 2))
    square = (
        '<object id="3"><mesh><vertices>'
        + ''.join(f'<vertex x="{10 * x}" y="{10 * y}" z="0"/>' for x, y in CORNERS)
        + f'</vertices><triangles>{triangles}</triangles></mesh></object>'
    )
    use = '<component objectid="3" p:path="/3D/Square.model" transform="{}"/>'
    uses = use.format('1 0 0 0 1 0 0 0 1 0 0 -1') + use.format('0 1 0 -1 0 0 0 0 1 30 0 -1')
    root = (
        f'<resources><object id="3"><components>{uses * copies}</components></object></resources>'
        '<build><item objectid="3" transform="1 0 0 0 1 0 0 0 1 0 0 1"/></build>'
    )
    with ZipFile(path, 'w', ZIP_DEFLATED) as archive:
        kind = 'http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel'
        link = f'<Relationship Target="/3D/a.model" Type="{kind}"/>'
        archive.writestr('_rels/.rels', f'<Relationships>{link}</Relationships>')
        for name, body in {'a': root, 'square': f'<resources>{square}</resources>'}.items():
            archive.writestr(f'3D/{name}.model', f'<model unit="{unit}" {space}>{body}</model>')


def test_a_3mf_s_components_and_units_are_read_up_to_a_limit(tmp_path, monkeypatch):
    write_3mf(path := tmp_path / 'a.3mf')
    np.testing.assert_allclose(bounds(mesh_in(path)), [(0, 0, 0), (0.3, 0.1, 0)], atol=1e-6)
    for unit, metres in {'millimeter': 0.001, 'inch': 0.0254}.items():
        write_3mf(path, unit=unit)
        assert mesh_in(path).extents == pytest.approx(np.array([30, 10, 0]) * metres)
    monkeypatch.setattr(mesh_files, 'MAX_PARTS', 10)
    write_3mf(path, copies=6)
    with pytest.raises(BadData, match='limit of 10 parts'):
        mesh_in(path)


def test_a_3mf_s_supports_are_left_out_and_a_missing_part_is_refused(tmp_path):
    def with_base_as(tag):
        with ZipFile(FIXTURES / 'clamp.3mf') as old, ZipFile(tmp_path / 'a.3mf', 'w') as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b'id="1" name="base" type="model"', tag))
        return mesh_in(tmp_path)

    assert with_base_as(b'id="1" type="support"').extents[0] == pytest.approx(0.0508, abs=1e-3)
    with pytest.raises(BadData, match='lacks its part 1'):
        with_base_as(b'id="91"')


DAE = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.01"/><up_axis>Y_UP</up_axis></asset>
<library_images><image id="i"><init_from>file:///C:/my%20skin.png</init_from></image></library_images>
<library_effects><effect id="skin"><profile_COMMON>
  <newparam sid="s"><surface type="2D"><init_from>i</init_from></surface></newparam>
  <newparam sid="t"><sampler2D><source>s</source></sampler2D></newparam>
  <technique><phong><diffuse><texture texture="t" texcoord="UV"/></diffuse></phong></technique>
</profile_COMMON></effect><effect id="green"><profile_COMMON>
  <technique><phong><diffuse><color>0 0.7843 0 1</color></diffuse></phong></technique>
</profile_COMMON></effect></library_effects>
<library_materials><material id="m1"><instance_effect url="#skin"/></material>
  <material id="m2"><instance_effect url="#green"/></material></library_materials>
<library_geometries><geometry id="square"><mesh>
  <source id="p"><float_array id="pa" count="12">0 0 0 10 0 0 10 10 0 0 10 0</float_array>
    <technique_common><accessor source="#pa" count="4" stride="3">
    <param name="X"/><param name="Y"/><param name="Z"/></accessor></technique_common></source>
  <source id="u"><float_array id="ua" count="8">0 0 1 0 1 1 0 1</float_array>
    <technique_common><accessor source="#ua" count="4" stride="2">
    <param name="S"/><param name="T"/></accessor></technique_common></source>
  <vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
  <polylist count="1" material="m"><input semantic="VERTEX" source="#v" offset="0"/>
    <input semantic="TEXCOORD" source="#u" offset="0"/><vcount>4</vcount><p>0 1 2 3</p></polylist>
</mesh></geometry></library_geometries>
<library_nodes><node id="part"><instance_geometry url="#square"><bind_material><technique_common>
  <instance_material symbol="m" target="#m2"/></technique_common></bind_material>
</instance_geometry></node></library_nodes>
<library_visual_scenes><visual_scene id="scene">
  <node><instance_geometry url="#square"><bind_material><technique_common>
    <instance_material symbol="m" target="#m1"/></technique_common></bind_material>
  </instance_geometry></node>
  <node><translate>20 0 0</translate><rotate>1 0 0 90</rotate><instance_node url="#part"/></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#scene"/></scene>
</COLLADA>"""


def test_a_dae_is_read_in_its_unit_and_as_rviz_shows_it(tmp_path):
    (tmp_path / 'my skin.png').write_bytes(png())
    (path := tmp_path / 'link.DAE').write_text(DAE, 'utf-8-sig')
    np.testing.assert_allclose(bounds(mesh_in(path)), [(0, 0, 0), (0.3, 0.1, 0.1)], atol=1e-6)
    assert_colors(mesh_in(path), [*QUARTERS, (0.25, 0, 0.05)], [*CHECKS, GREEN])
    # A URDF makes up for a wrong unit with its `scale`.
    path.write_text(DAE.replace('meter="0.01"', 'meter="1"'))
    with pytest.raises(BadData, match='--mesh-unit'):
        mesh_in(path)
    assert mesh_in(path, 'cm').extents == pytest.approx((0.3, 0.1, 0.1))


@pytest.mark.parametrize('name', ['#m1', '#m2', '#part', '#p'])
def test_a_dae_that_would_lose_a_part_is_refused(tmp_path, name):
    (tmp_path / 'my skin.png').write_bytes(png())
    (path := tmp_path / 'link.dae').write_text(DAE.replace(f'"{name}"', '"#gone"'))
    with pytest.raises(BadData, match=r"link\.dae .*can't be read"):
        mesh_in(path)


@pytest.mark.parametrize(
    ('name', 'file_type', 'spoil'),
    [
        ('box.stl', 'stl_ascii', lambda data: data.replace(b'endsolid', b'end solid')),
        ('box.stl', 'stl_ascii', lambda data: data.replace(b'.', b',')),
        ('box.ply', 'ply', lambda data: data + b'\n'),
    ],
)
def test_an_exporter_s_habits_change_nothing(tmp_path, name, file_type, spoil):
    trimesh.creation.box((100.5, 60, 30)).export(path := tmp_path / name, file_type)
    clean = mesh_in(path).digest
    path.write_bytes(spoil(path.read_bytes()))
    assert mesh_in(path).digest == clean
