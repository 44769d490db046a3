import json
import shutil

import numpy as np
import pytest
from PIL import Image

from triathlon_ros.datasets import meshes, read_dataset
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

pytest.importorskip('embreex')
import trimesh

from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.mesh_files import read_shape
from triathlon_ros.rendering.tugboat import block, tugboat

SQUARE = 'v -50 -50 0\nv 50 -50 0\nv 50 50 0\nv -50 50 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n'
EMPTY = Frame(np.zeros((60, 80, 3), np.uint8), None, Intrinsics(200, 200, 39.5, 29.5))
EVEN = Light(((0.0, 0.0, 0.0),), ambient=1, gloss=0)


@pytest.fixture(autouse=True)
def few_views(monkeypatch):
    monkeypatch.setattr(meshes, 'TRAINING_VIEWS', 12)
    monkeypatch.setattr(meshes, 'TEST_VIEWS', 3)


def read_mesh(path, unit):
    return Mesh(read_shape(path)[0], unit)


def from_above(path):
    placement = Placement(read_mesh(path, 0.001), np.diag([1, -1, -1]), np.array([0, 0, 0.5]))
    return render(EMPTY, placement, EVEN)[0].color


def test_a_block_is_where_the_pinhole_puts_it_and_nearer_things_hide_it(tmp_path):
    block((100, 60, 40), (200, 0, 0), (500, 0, 0)).export(tmp_path / 'block.ply')
    mesh = read_mesh(tmp_path / 'block.ply', 0.001)
    placement = Placement(mesh, looking_from(0, 0), np.array([0, 0, 0.45]))
    frame, silhouette = render(EMPTY, placement, EVEN)
    assert placement.box(EMPTY.intrinsics).clipped(80, 60) == Box(25, 20, 30, 20)
    assert silhouette[20:40, 25:55].all() and silhouette.sum() == 600
    assert frame.depth[silhouette] == pytest.approx(0.4) and frame.color[30, 40, 0] >= 199
    near = np.tile(np.where(np.arange(80) < 40, 0.3, 0.9), (60, 1))
    assert render(Frame(EMPTY.color, near, EMPTY.intrinsics), placement, EVEN)[1].sum() == 300


def test_a_texture_and_plain_materials_keep_their_places(tmp_path):
    texture = np.zeros((8, 8, 3), np.uint8)
    texture[:4, :4, 0] = texture[4:, 4:, 2] = 255
    Image.fromarray(texture).save(tmp_path / 'skin.png')
    materials = 'newmtl skin\nmap_Kd skin.png\nnewmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n'
    (tmp_path / 'm.mtl').write_text(materials)
    for name, faces in {
        'textured': 'usemtl skin\nf 1/1 2/2 3/3 4/4',
        'plain': 'usemtl red\nf 1 3 4\nusemtl blue\nf 1 2 3',
    }.items():
        (tmp_path / f'{name}.obj').write_text(f'mtllib m.mtl\n{SQUARE}{faces}\n')
        color = from_above(tmp_path / f'{name}.obj')
        np.testing.assert_allclose(color[[20, 40], [30, 50]], [(255, 0, 0), (0, 0, 255)], atol=2)


def test_views_repeat_exactly_and_their_truth_fits_their_pixels(tmp_path):
    tugboat().export(tmp_path / 'Tug Boat.PLY', 'ply')
    tugboat().export(tmp_path / 'bare.stl')
    (tmp_path / 'notes.txt').write_text('not a mesh')
    dataset, again = read_dataset(tmp_path, 'pose'), read_dataset(tmp_path, 'pose')
    assert {sample.label for sample in dataset.test} == {'Tug Boat', 'bare'}
    assert 'own colours' in dataset.remarks[0] and 'any colour' in dataset.remarks[1]
    for sample, twin in zip(dataset.train, again.train, strict=True):
        frame, box = sample.source.load(), sample.box
        np.testing.assert_array_equal(frame.color, twin.source.load(False).color)
        rows, columns = np.nonzero(sample.silhouette(frame))
        assert box.x - 1 <= columns.min() and columns.max() <= box.x + box.width
        assert box.y - 1 <= rows.min() and rows.max() <= box.y + box.height
        assert np.ptp(columns) > 0.7 * box.width


def test_a_view_s_pose_takes_the_file_s_own_coordinates_to_its_box(tmp_path):
    (shape := block((100, 60, 40), (200, 0, 0), (500, -80, 30))).export(tmp_path / 'block.ply')
    for sample in read_dataset(tmp_path, 'pose').test:
        frame = sample.source.load()
        corners = shape.vertices / 1000 @ sample.rotation.T + sample.translation
        pixels = (corners / corners[:, 2:] @ frame.intrinsics.matrix().T)[:, :2] + 0.5
        assert Box(*pixels.min(axis=0), *np.ptp(pixels, axis=0)).clipped(*frame.size) == sample.box


def test_bop_without_masks_gets_them_from_its_models(data, tmp_path):
    shutil.copytree(data / 'linemod_rgbd', tmp_path / 'a', ignore=shutil.ignore_patterns('mask*'))
    given, bare = (read_dataset(f, 'pose').test[0] for f in (data / 'linemod_rgbd', tmp_path / 'a'))
    one, other = (sample.silhouette(sample.source.load()) for sample in (given, bare))
    assert (one & other).sum() > 0.85 * (one | other).sum()


def test_an_unlikely_size_asks_for_the_unit(tmp_path):
    tugboat().apply_scale(0.001).export(tmp_path / 'boat.stl')
    with pytest.raises(BadData, match='--mesh-unit'):
        read_dataset(tmp_path, 'pose')
    assert '190 x 88 x 115 mm' in read_dataset(tmp_path / 'boat.stl', 'pose', 1, 'm').remarks[0]


def test_names_and_symmetries_are_read_as_bop_lists_them_or_by_file(tmp_path):
    (models := tmp_path / 'models').mkdir()
    for name in ('obj_000003', '17', 'pin'):
        tugboat().export(models / f'{name}.ply')
    (tmp_path / 'labels.json').write_text('{"3": "cap"}')
    round_about_z = {'symmetries_continuous': [{'axis': [0, 0, 1]}]}
    (models / 'models_info.json').write_text(
        json.dumps(dict.fromkeys(('3', '17', 'Pin.ply'), round_about_z))
    )
    dataset = read_dataset(models, 'pose')
    assert {s.label for s in dataset.train} == dataset.symmetries.keys() == {'cap', '17', 'pin'}


@pytest.mark.parametrize('name', ['junk.ply', 'junk.obj', 'junk.stl'])
@pytest.mark.parametrize('content', [b'', b'\xff\x00 nonsense' * 20, b'v 0 0 0\nv 1 0 0\n'])
def test_a_file_that_is_no_mesh_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadData, match=name):
        read_dataset(tmp_path, 'pose')


def test_a_glb_is_read_in_metres_with_its_nodes_and_another_format_is_counted(tmp_path):
    scene, cube = trimesh.Scene(), trimesh.creation.box((0.04, 0.02, 0.01))
    for shift, color in ((0, (255, 0, 0)), (0.1, (0, 0, 255))):
        material = trimesh.visual.material.PBRMaterial(baseColorFactor=(*color, 255))
        cube = cube.copy()
        cube.visual = trimesh.visual.TextureVisuals(material=material)
        scene.add_geometry(
            cube, transform=trimesh.transformations.translation_matrix((shift, 0, 0))
        )
    scene.export(tmp_path / 'bolt.glb')
    tugboat().export(tmp_path / 'duck.ply')
    (tmp_path / 'nut.sldprt').touch()
    for unit in (None, 'cm'):
        dataset = read_dataset(tmp_path, 'pose', mesh_unit=unit)
        bolt, duck, nut = dataset.notes()
        assert bolt.startswith('bolt: 140 x 20 x 10 mm, read as m;') and 'own colours' in bolt
        assert f'read as {unit or "mm"};' in duck and 'left out 1 models' in nut
    # Most views are from above, and glTF's up is y.
    assert np.median([sample.rotation[1, 1] for sample in dataset.train[:12]]) < -0.5
    with pytest.raises(BadData, match=r'nut\.sldprt.*export it'):
        read_dataset(tmp_path / 'nut.sldprt', 'pose')


@pytest.mark.parametrize(
    'name', [r'maps\skin.png', r'C:\Users\me\Skin.PNG', '/home/me/maps/skin.png', '-bm 1 skin.png']
)
def test_a_texture_is_found_or_named(tmp_path, name):
    (tmp_path / 'maps').mkdir()
    Image.new('RGB', (4, 4), (0, 200, 0)).save(texture := tmp_path / 'maps/skin.png')
    (material := tmp_path / 'm.mtl').write_text(f'newmtl skin\r\nmap_Kd {name}\r\n')
    (mesh := tmp_path / 'a.obj').write_text(f'mtllib m.mtl\n{SQUARE}usemtl skin\nf 1/1 2/2 3/3 4/4')
    assert from_above(mesh)[30, 40] == pytest.approx((0, 200, 0), abs=1)
    assert not read_dataset(tmp_path, 'pose').left_out
    for damage, cause in [
        (lambda: texture.write_bytes(b'junk'), r'skin\.png is corrupt'),
        (texture.unlink, r'(?i)skin\.png, which is missing'),
        (material.unlink, r'm\.mtl, which is missing'),
    ]:
        damage()
        with pytest.raises(BadData, match=cause):
            read_dataset(tmp_path, 'pose')


@pytest.mark.parametrize('share', [0.3, 0.7, 0.9])
@pytest.mark.parametrize('form', ['obj', 'ply', 'ply ascii', 'stl', 'stl_ascii', 'glb'])
def test_a_mesh_that_is_cut_short_is_refused(tmp_path, form, share):
    path, options = tmp_path / f'boat.{form[:3]}', {'encoding': 'ascii'} if ' ' in form else {}
    tugboat().export(path, form.split()[0], **options)
    assert len(read_shape(path)[0].faces) == len(tugboat().faces)
    start = path.read_bytes()[: int(share * path.stat().st_size)]
    for cut in (start, start[: start.rfind(b'\n') + 1]):
        path.write_bytes(cut)
        with pytest.raises(BadData, match=r'boat.*cut short'):
            read_shape(path)


@pytest.mark.parametrize('form', ['stl', 'ply', 'glb'])
def test_a_mesh_that_is_partly_zeroed_is_refused(tmp_path, form):
    data = bytearray(trimesh.creation.icosphere(3, 40).export(file_type=form))
    start, end = len(data) // 2, len(data) * 3 // 4
    data[start:end] = bytes(end - start)
    (file := tmp_path / f'ball.{form}').write_bytes(data)
    with pytest.raises(BadData, match='damaged'):
        read_shape(file)


def test_a_face_without_area_does_not_stretch_a_mesh(tmp_path):
    box = trimesh.creation.box((50, 60, 70))
    vertices, faces = [*box.vertices, *[(900, 0, 0)] * 3], [*box.faces, (8, 9, 10)]
    trimesh.Trimesh(vertices, faces, process=False).export(tmp_path / 'box.stl')
    assert read_shape(tmp_path / 'box.stl')[0].extents == pytest.approx((50, 60, 70))
