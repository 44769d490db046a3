"""Which thing is taught when there is no box."""

from dataclasses import replace

import numpy as np
import pytest

from support.rooms import TABLE, Block, view_of
from triathlon_ros import Box, Toolbox
from triathlon_ros.errors import BadFrame

pytest.importorskip('embreex')
from support.scenes import BLUE, RED, can, on_table

HELD = Box(165, 95, 80, 100)


@pytest.fixture(scope='module')
def toolbox(tmp_path_factory):
    return Toolbox([], 'cpu', teach_folder=tmp_path_factory.mktemp('taught'))


@pytest.fixture(scope='module')
def standing():
    return on_table(can(RED, BLUE), place=(0, 0.08))


def holding(frame, arm):
    """A chequered box 30 cm away, on an arm of so many pixels that comes in from the side."""
    color, depth = frame.color.copy(), frame.depth.copy()
    rows = np.s_[145 - arm // 2 : 145 + arm // 2, 200:]
    color[rows], depth[rows] = (220, 170, 140), 0.33
    squares = np.indices((100, 80)) // 20
    color[95:195, 165:245] = np.where(squares.sum(axis=0)[..., None] % 2, (30, 160, 60), 240)
    depth[95:195, 165:245] = 0.3
    return replace(frame, color=color, depth=depth)


def test_a_thing_on_the_table_is_taken(toolbox, standing):
    assert toolbox.teach(standing.frame, 'things', 'can').box.overlap(standing.box) > 0.7


def test_a_table_that_is_seen_from_straight_above_is_not_held_out(toolbox):
    block = Block((0, 0.8, 0.7), (0.12, 0.08, 0.04))
    view = view_of([TABLE, block], (0, 0.8, 1.1), pitch=90, size=(640, 480))
    assert toolbox.teach(view.frame, 'things', 'block').box.overlap(view.boxes[block]) > 0.7


@pytest.mark.parametrize('arm', [0, 40])
def test_a_thing_that_is_held_out_goes_before_what_stands_behind_it(toolbox, standing, arm):
    assert toolbox.teach(holding(standing.frame, arm), 'things', 'box').box.overlap(HELD) > 0.7


def test_where_no_thing_can_be_told_a_box_is_asked_for(toolbox, standing):
    aside = on_table(can(RED, BLUE), place=(0.24, 0)).frame
    for frame, cause in [
        (aside, 'no thing was found near the middle'),
        (holding(aside, 100), "can't be told from what holds it"),
        (replace(aside, depth=None), 'give a box'),
    ]:
        with pytest.raises(BadFrame, match=cause):
            toolbox.teach(frame, 'things', 'nothing')
    assert toolbox.teach(replace(standing.frame, depth=None), 'things', 'flat', standing.box).views
