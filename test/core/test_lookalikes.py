"""Parts that differ a little, and frames that mislead: refused, or right within their errors."""

import math
from dataclasses import replace

import numpy as np
import pytest
from trimesh import creation
from trimesh.boolean import difference, union

pytest.importorskip('embreex')

from support.scenes import LENS, SIZE, as_models, on_table, together
from triathlon_ros import Toolbox
from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.training.teach_meshes import taught_task

SPINS = 0.3, 1.4, 2.5, 3.5, 4.6, 5.6


def block(*bounds):
    return creation.box(bounds=np.reshape(bounds, (2, 3)))


def rod(diameter, *ends):
    return creation.cylinder(diameter / 2, segment=np.reshape(ends, (2, 3)))


def bracket(hand):
    tab = block(20, 22, 0, 60, 30, 40).apply_scale((1, hand, 1))
    return union([block(-60, -30, 0, 60, 30, 8), block(-60, -30, 0, -52, 30, 60), tab])


def studded(*columns):
    studs = (rod(18, x, y, 10, x, y, 45) for x in columns for y in (-20, 20))
    return union([block(-60, -40, 0, 60, 40, 25), *studs])


def flange():
    places = 42 * np.exp(2j * np.pi * np.array([0, 0.2, 0.4, 0.6, 0.8]))
    holes = (rod(22, each.real, each.imag, -9, each.real, each.imag, 30) for each in places)
    return difference([rod(130, 0, 0, 0, 0, 0, 15), union([*holes])])


PLATE = block(-70, -45, 0, 70, 45, 15)
SHAPES = {
    'left': bracket(1),
    'holed': difference([PLATE, rod(36, 30, 0, -9, 30, 0, 30)]),
    'six_studs': studded(-40, 0, 40),
    'four_studs': studded(-40, 40),
    'flange': flange(),
    'tee': union([rod(40, -60, 0, 0, 60, 0, 0), rod(40, 0, 0, 0, 0, 70, 0)]),
    'bolt': union([rod(20, 0, 0, 0, 55, 0, 0), rod(32, 0, 0, 0, 12, 0, 0)]),
    'boat': tugboat(),
}


@pytest.fixture(scope='module')
def taught(tmp_path_factory, backbone):
    def toolbox_of(*labels, **others):
        shapes = {label: SHAPES[label] for label in labels} | others
        toolbox, models = Toolbox((), 'cpu'), as_models(shapes, tmp_path_factory.mktemp('parts'))
        toolbox.load(replace(taught_task(models, backbone.id), name='parts'))
        return toolbox

    return toolbox_of


def answers(toolbox, seen):
    """Those that are OK, with a box and without."""
    found = toolbox.detect_objects(seen.frame, 'parts').detections
    both = toolbox.estimate_pose(seen.frame, seen.box), *(each.follow_up for each in found)
    return [each for each in both if each.recognized]


@pytest.mark.parametrize(
    ('label', 'other'),
    [
        ('left', bracket(-1)),
        ('holed', PLATE),
        ('six_studs', SHAPES['four_studs']),
        ('four_studs', SHAPES['six_studs']),
    ],
)
def test_a_part_with_a_feature_more_or_less_is_another(taught, label, other):
    toolbox = taught(label)
    for spin in SPINS:
        assert len(answers(toolbox, on_table(SHAPES[label], spin))) == 2
        assert not answers(toolbox, on_table(other, spin))


def test_bolt_holes_settle_a_flange_s_spin(taught):
    toolbox = taught('flange')
    symmetry = toolbox.tasks['parts'].info.symmetries['flange']
    for spin in SPINS[:3]:
        seen = on_table(SHAPES['flange'], spin)
        poses = [from_quaternion(each.pose.orientation) for each in answers(toolbox, seen)]
        assert len(poses) == 2 and all(symmetry.error(each, seen.rotation) < 0.1 for each in poses)


def test_a_label_finds_no_small_part_inside_a_large_one(taught):
    toolbox = taught('tee', 'bolt')
    for spin in SPINS:
        bolt = on_table(SHAPES['bolt'], 2 * spin, (0, 0.15))
        frame = together(on_table(SHAPES['tee'], spin), bolt)
        (found,) = toolbox.detect_objects(frame, 'parts', label='bolt').detections
        assert math.dist(found.follow_up.pose.origin, bolt.origin) < 0.005


def test_a_scan_may_lack_its_bottom_and_keep_some_table(taught):
    shape = SHAPES['left']
    scan = union([shape, block(-75, -45, -1, 75, 45, 0.1)])
    scan.update_faces(scan.triangles_center[:, 2] > 0)
    toolbox = taught(scan=scan)
    for spin in SPINS[:4]:
        seen = on_table(shape, spin)
        (found,) = toolbox.detect_objects(seen.frame, 'parts').detections
        assert seen.error(found.follow_up.pose) < 0.005


@pytest.mark.parametrize('label', ['boat', 'left'])
def test_stated_errors_are_small_for_good_depth_and_cover_a_wrong_scale(taught, label):
    toolbox, seen = taught(label), on_table(SHAPES[label], place=(0, 0.12))
    assert [each.pose.position_error < 0.01 for each in answers(toolbox, seen)] == [True] * 2
    ranges = np.sqrt(1 + np.square(rays(LENS, SIZE)).sum(axis=2))
    with pytest.raises(MissingDepth, match='range along each ray'):
        toolbox.detect_objects(replace(seen.frame, depth=seen.frame.depth * ranges), 'parts')
    frame = replace(seen.frame, depth=seen.frame.depth * 1.1)
    for each in answers(toolbox, replace(seen, frame=frame)):
        assert math.dist(each.pose.origin, seen.origin) < each.pose.position_error
