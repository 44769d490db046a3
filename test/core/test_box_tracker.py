"""`record --box` saves the object or nothing."""

import cv2
import numpy as np
import pytest

from support import wire
from support.bags import START, write_bag
from triathlon_ros import Box, Frame
from triathlon_ros.datasets import read_dataset
from triathlon_ros.rendering.textures import drawing
from triathlon_ros.tracking.followers import BoxTracker

RED, BLUE = (220, 30, 30), (30, 30, 220)
FIRST = Box(130, 90, 60, 60)


def view(pan=0, ink=RED, turn=0, zoom=1):
    """A striped disc before a grey wall, where the first box is."""
    wall = cv2.cvtColor(drawing(np.random.default_rng(1)), cv2.COLOR_RGB2GRAY)
    world = cv2.cvtColor(cv2.resize(wall, (960, 240)), cv2.COLOR_GRAY2RGB)
    if ink:
        cv2.circle(world, (480, 120), 30, ink, -1)
        cv2.ellipse(world, (480, 120), (24, 6), turn, 0, 360, (240, 220, 40), -1)
    moved = np.array([[zoom, 0, 160 + pan - 480 * zoom], [0, zoom, 120 - 120 * zoom]], float)
    return cv2.warpAffine(world, moved, (320, 240), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize('turn', [0, 25])
def test_the_box_follows_a_pan_and_a_zoom_and_finds_the_object_again(turn):
    tracker = BoxTracker(view(), FIRST)
    found = []
    for step, pan in enumerate([20, 45, 80, 110, 200, 260, 100, 60], 1):
        zoom = 1.04**step
        if box := tracker.find(view(pan, turn=step * turn, zoom=zoom)):
            found.append(pan)
            assert box.center == pytest.approx((160 + pan, 120), abs=0.15 * 60 * zoom)
            assert box.width == pytest.approx(60 * zoom, rel=0.2)
    assert len(found) >= 4 and found[-2:] == [100, 60]


def test_an_object_that_is_turned_in_place_is_kept_and_one_that_is_taken_away_is_not():
    tracker = BoxTracker(view(), FIRST)
    assert tracker.find(view(ink=BLUE, turn=90)).center == pytest.approx(FIRST.center, abs=2)
    assert tracker.find(view(ink=None)) is None


def test_record_counts_the_frames_without_the_object(cli, tmp_path):
    views = [view(pan, turn=pan // 2) for pan in (0, 50, 100, 220, 260)]
    frames = [Frame(color, stamp=START + n * 10**8) for n, color in enumerate(views)]
    bag = write_bag(tmp_path / 'bag', [{'color/image': wire.color_message(f)} for f in frames])
    words = '--label', 'disc', '--box', '130,90,60,60', '--out', tmp_path / 'photos'
    assert '3 saved, 2 without the object' in cli('record', bag, *words)[2]
    for sample in read_dataset(tmp_path / 'photos', 'object').train:
        box = sample.box_in(frame := sample.source.load())
        crop = frame.color[box.y : box.y + box.height, box.x : box.x + box.width].astype(int)
        assert (crop[..., 0] - crop[..., 2] > 100).mean() > 0.65
