import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from trimesh import creation

from support.scenes import can
from support.tasks import make_task
from triathlon_ros.datasets.meshes import MAX_MESHES, read_models
from triathlon_ros.errors import BadData
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.task_file import read_task, write_task


@pytest.fixture
def teach(cli, tmp_path):
    def run(source, *words):
        out = tmp_path / 'taught.safetensors'
        code, _, errors = cli('teach', source, '--out', out, *(words or ('--kind', 'pose')))
        return (None if code else read_task(out)), errors

    return run


def test_normals_point_outwards_and_inner_faces_are_dropped():
    shape = creation.icosphere(3, 40) + creation.box((20, 20, 20))
    shape.faces[::2] = shape.faces[::2, ::-1]
    surface = surface_of(Mesh(shape, 0.001))
    assert np.mean(np.sum(surface.points * surface.normals, axis=1) > 0.039) > 0.99
    assert surface.diameter == pytest.approx(0.08, rel=0.01)


@pytest.mark.parametrize('suffix', ['ply', 'obj', 'STL', 'glb'])
def test_each_format_keeps_the_mesh_s_own_frame_in_under_a_megabyte(teach, tmp_path, suffix):
    shape = tugboat().apply_translation((500, 0, -40))
    shape.copy().apply_scale(0.001 if suffix == 'glb' else 1).export(tmp_path / f'boat.{suffix}')
    task, _ = teach(tmp_path / f'boat.{suffix}')
    points = task.surfaces['boat'].points
    np.testing.assert_allclose([points.min(0), points.max(0)], shape.bounds / 1000, atol=0.003)
    assert bool(task.surfaces['boat'].colors.size) == (suffix != 'STL')
    assert task.format_version == 4 and (tmp_path / 'taught.safetensors').stat().st_size < 1e6


def test_it_needs_neither_torch_nor_embree_and_serving_needs_no_mesh_reader(tmp_path):
    can().export(tmp_path / 'can.stl')
    for absent, work in [
        ('torch embreex', "main('teach can.stl --kind pose --out can.safetensors'.split())"),
        ('torch embreex trimesh scipy', "not Toolbox('can.safetensors', 'cpu').tasks"),
    ]:
        program = (
            f'import sys; sys.modules.update(dict.fromkeys({absent.split()}));'
            f'from triathlon_ros import Toolbox; from triathlon_ros.cli import main; exit({work})'
        )
        subprocess.run([sys.executable, '-c', program], cwd=tmp_path, check=True)


def test_what_can_t_be_taught_is_named_and_no_file_is_lost(teach, tmp_path):
    assert 'does not exist' in teach(tmp_path / 'none.stl')[1]
    assert 'has no mesh' in teach(tmp_path)[1]
    can().apply_scale(0.001).export(tmp_path / 'can.stl')
    assert '--mesh-unit' in teach(tmp_path)[1]
    assert teach(tmp_path, '--kind', 'pose', '--mesh-unit', 'm')[0]
    assert '--force' in teach(tmp_path)[1]


def test_meshes_are_added_to_a_trained_task_without_a_change_to_it(teach, backbone, tmp_path):
    trained, path = make_task(backbone, 'pose', labels=('can', 'cup')), tmp_path / 'old.safetensors'
    write_task(trained, path)
    assert read_task(path).format_version == 3
    can().export(tmp_path / 'tin.stl')
    assert 'no mesh is named' in teach(tmp_path / 'tin.stl', '--from', path)[1]
    task, errors = teach((tmp_path / 'tin.stl').rename(tmp_path / 'can.stl'), '--from', path)
    assert [*task.surfaces] == ['can'] and 'cup' in errors
    assert all(np.array_equal(task.tensors()[name], t) for name, t in trained.tensors().items())

    surface = task.surfaces['can']
    for fault in ({'nearest': surface.nearest + 9000}, {'shells': surface.shells[1:]}):
        with pytest.raises(ValueError, match="of 'can'"):
            write_task(replace(task, surfaces={'can': replace(surface, **fault)}), path)


def test_a_taught_task_takes_new_meshes_in_place_and_loses_nothing(teach, tmp_path, monkeypatch):
    can().export(tmp_path / 'can.stl')
    before, _ = teach(tmp_path / 'can.stl', '--kind', 'pose', '--description', 'bin 4')
    in_place = '--from', (path := tmp_path / 'taught.safetensors'), '--force'
    tugboat().export(tmp_path / 'boat.ply')
    task, _ = teach(tmp_path / 'boat.ply', *in_place)
    assert task.info.labels == ('can', 'boat') and task.info.description == 'bin 4'
    assert task.info.symmetries['can'] == before.info.symmetries['can']
    assert all(np.array_equal(task.tensors()[name], t) for name, t in before.tensors().items())

    written = path.read_bytes()
    tugboat().export(tmp_path / 'Can.stl')
    assert "'taught' has 'can'" in teach(tmp_path / 'Can.stl', *in_place)[1]
    monkeypatch.setattr('triathlon_ros.training.teach_meshes.MAX_MESHES', 2)
    assert (
        'the limit is 2' in teach((tmp_path / 'Can.stl').rename(tmp_path / 'c.stl'), *in_place)[1]
    )
    with monkeypatch.context() as patch:
        patch.setattr('triathlon_ros.training.teach_meshes.MAX_MESHES', 3)
        patch.setattr('triathlon_ros.tasks.task_file.MAX_BYTES', len(written))
        assert 'would be above the limit' in teach(tmp_path / 'c.stl', *in_place)[1]
    assert path.read_bytes() == written

    again, errors = teach((tmp_path / 'c.stl').replace(tmp_path / 'can.stl'), *in_place)
    assert again.info.labels == task.info.labels and 'can: replaces' in errors
    assert again.surfaces['can'].diameter == pytest.approx(task.surfaces['boat'].diameter)
    assert again.info.symmetries.get('can') != before.info.symmetries['can']


def test_hundreds_of_meshes_are_read_within_a_memory_and_too_many_refused(tmp_path):
    for number in range(200):
        creation.box((20 + number, 30, 40)).export(tmp_path / f'{number:03}.stl')
    models = read_models(tmp_path, memory=20_000).models
    assert 0 < sum(each.held.nbytes for each in models.values() if each.held) <= 20_000
    assert models['199'].mesh.extents == pytest.approx((0.219, 0.03, 0.04))
    for number in range(200, MAX_MESHES + 1):
        (tmp_path / f'{number}.stl').touch()
    with pytest.raises(BadData, match='1001 meshes; the limit is 1000'):
        read_models(tmp_path)
