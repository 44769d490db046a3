from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.pictures import make_frame
from triathlon_ros import Box, Frame, Intrinsics
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.training.augmentation import Backgrounds, TrainingView, rolled
from triathlon_ros.training.examples import ExampleSet
from triathlon_ros.training.negatives import Negatives
from triathlon_ros.training.recipe import Augmentation


@dataclass(frozen=True)
class InMemory:
    frame: Frame

    def load(self, with_depth=True):
        return self.frame


def test_patterns_are_negatives_that_can_be_drawn_from_any_picture():
    frames = make_frame(), Frame(np.zeros((1, 3, 3), np.uint8))
    for seed in range(20):
        own = TrainingView(frames[seed % 2], frames[seed % 2].whole)
        view = Negatives(1, patterns=1).view(own, Backgrounds(), np.random.default_rng(seed))
        assert view.frame.size == (256, 256) and view.frame.color.std() > 0
        assert (view.frame.depth is None) == (own.frame.depth is None)


def test_colour_and_depth_move_together():
    grey = make_frame().color[..., 0]
    frame = Frame(np.dstack([grey] * 3), cv2.resize(np.exp(grey / 128), (80, 60)))
    examples = ExampleSet(
        [Sample(InMemory(frame), 'a', 'g', Box(50, 30, 60, 60))],
        ['a'],
        {'rgb': InputSpec((32, 32)), 'depth': InputSpec((32, 32), 'plain')},
        Augmentation(min_area=0.5, box_error=0.1, flip=True, roll=30, no_context=0.3),
    )
    views = [examples[epoch, 0] for epoch in range(12)]
    for view in views:
        assert np.corrcoef(view['rgb'][0].ravel(), view['depth'][0].ravel())[0, 1] > 0.95
    assert len({view['rgb'].tobytes() for view in views}) == len(views)


@pytest.mark.parametrize('angle', [0, 0.6, -2.5])
def test_the_target_rotation_matches_the_picture(angle):
    """A dot is drawn on the object's x axis, far from the image's centre."""
    camera, center = Intrinsics(500, 500, 319.5, 239.5), np.array([0.35, -0.2, 1])
    rotation = Rotation.from_euler('zy', [40, -35], degrees=True)

    def pixel(point):
        return (camera.matrix() @ point / point[2])[:2]

    color = np.zeros((480, 640, 3), np.uint8)
    tip = pixel(center + rotation.apply([0.08, 0, 0]))
    cv2.circle(color, np.rint(tip).astype(int).tolist(), 3, (255, 255, 255), -1)
    box = Box(*(pixel(center) - 49.5), 100, 100)
    sample = Sample(InMemory(Frame(color, None, camera)), 'a', 'g', box, rotation.as_matrix())
    view = rolled(TrainingView.of(sample, with_depth=False), angle)
    seen = np.argwhere(view.frame.color[..., 0] > 200).mean(axis=0)[::-1] - view.box.center
    axis = view.rotation[:2, 0]
    assert seen @ axis / np.linalg.norm(seen) / np.linalg.norm(axis) > np.cos(np.radians(4))


def test_a_new_background_keeps_the_object_and_stays_behind_it():
    frame, inside = make_frame(), np.zeros((120, 160), bool)
    inside[40:90, 50:110] = True
    view = Backgrounds().behind(
        TrainingView(frame, frame.whole, None, inside), np.random.default_rng(0)
    )
    change = np.abs(view.frame.color.astype(int) - frame.color)
    assert change[50:80, 60:100].max() <= 1 and change[~inside].mean() > 20
    assert view.frame.depth[~inside].min() >= frame.depth[inside].max()


def test_holes_take_the_share_asked_for():
    holed = with_depth_holes(make_frame(), 0.3, np.random.default_rng(0))
    assert np.mean(holed.depth == 0) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize('has_mask', [False, True])
def test_an_example_of_none_has_depth_of_its_own(has_mask):
    grey, inside = make_frame().color[..., 0], np.zeros((120, 160), bool)
    inside[40:90, 50:110] = True
    depth = 1 + np.indices(grey.shape, np.float32).sum(axis=0) % 7 / 1000
    frame, box = Frame(np.dstack([grey] * 3), depth), Box(50, 40, 60, 50)
    sample = Sample(InMemory(frame), 'a', 'g', box, mask=(lambda: inside) if has_mask else None)
    for seed in range(12):
        own = TrainingView.of(sample, with_depth=True)
        none = Negatives().view(own, Backgrounds(), np.random.default_rng(seed))
        if has_mask:
            own = rolled(own, np.random.default_rng(seed).uniform(0, 2 * np.pi))
        assert np.mean((none.frame.depth == own.frame.depth)[none.silhouette]) < 0.5
