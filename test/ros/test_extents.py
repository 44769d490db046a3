"""Extents, supports, outlines and ids: in messages, in another frame, and in the relay."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from std_msgs.msg import Header

from triathlon_ros import Answer, Box, Detection, Extent, Hypothesis, Plane, Pose, Question, msg
from triathlon_ros.cli.output import answer_facts, answer_text
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.ros.conversions import (
    answer_message,
    outcome_from,
    question_from,
    question_message,
    recast,
    time_from,
    xyz,
)
from triathlon_ros.ros.node.robot_frames import moved
from triathlon_ros.srv import DetectObjects

HALF = math.sqrt(0.5)
TABLE = Plane((0, 0.25, 1), (0, -1, 0))
EXTENT = Extent((0.5, 0.125, 1), (HALF, 0, 0, HALF), (0.5, 0.125, 0.25))
OUTLINE = (1, 2), (4, 2), (3, 6)
THING = Detection('thing', 0.5, Box(1, 2, 3, 4), (0.5, 0, 1), None, EXTENT, TABLE, OUTLINE, 7)
BARE = Detection('thing', 0.5, Box(1, 2, 3, 4), None)
FOUND = Answer('tabletop', 'rgbd', 5, 'camera', detections=(THING, BARE), support=TABLE)


def message_of(answer, kind=msg.Detections):
    header = Header(stamp=time_from(5), frame_id='camera')
    return recast(answer_message(answer, Question(), header), kind)


@pytest.mark.parametrize('kind', [msg.Answer, msg.Detections, DetectObjects.Response])
def test_they_survive_every_reply(kind):
    for answer in (FOUND, replace(FOUND, support=None)):
        assert outcome_from(message_of(answer, kind)) == answer


def test_every_wish_survives_a_request():
    question = Question(box=Box(1, 2, 3, 4), min_score=0.5, outlines=True, masks=True)
    request = recast(question_message(question), DetectObjects.Request)
    assert question_from(recast(request, msg.Question)) == question


def test_a_mask_is_mono8_of_its_box_s_size():
    mask = np.tri(4, 3, dtype=bool)
    things = replace(THING, mask=mask, visible=0.0), BARE
    message = message_of(answer := replace(FOUND, detections=things, left_out='some'))
    image, again = message.detections[0].mask, outcome_from(message)
    assert (image.encoding, image.width, image.height, set(image.data)) == ('mono8', 3, 4, {0, 255})
    assert again == answer and again.detections[1].mask is None
    assert again.detections[0].mask.dtype == bool and (again.detections[0].mask == mask).all()


def test_in_another_frame_a_normal_is_turned_and_not_shifted():
    in_base = moved(FOUND, RigidTransform.of((-HALF, 0, 0, HALF), (0, 0, 1)), 'base')
    thing, bare = in_base.detections
    assert in_base.support == thing.support and bare == BARE
    assert thing.support.normal == pytest.approx((0, 0, 1))
    assert thing.support.point == pytest.approx((0, 1, 0.75))
    assert thing.extent.center == pytest.approx((0.5, 1, 0.875))
    assert thing.extent.orientation == pytest.approx((0, 0, 0, 1))
    assert (thing.extent.size, thing.outline, thing.id) == (EXTENT.size, OUTLINE, 7)


def test_an_extent_holds_what_is_inside_along_its_own_axes():
    assert EXTENT.holds((0.7, 0.225, 1.05))
    assert not EXTENT.holds((0.5, 0.125, 1.1)) and not EXTENT.holds((0.8, 0.125, 1))


def test_the_command_line_shows_them():
    facts = json.loads(json.dumps(answer_facts(FOUND)))
    thing, bare = facts['detections']
    assert facts['support'] == thing['support'] == {'point': [0, 0.25, 1], 'normal': [0, -1, 0]}
    assert thing['extent']['size'] == [0.5, 0.125, 0.25] and bare['extent'] is None
    assert (thing['outline'], thing['id']) == ([[1, 2], [4, 2], [3, 6]], 7)
    for words in ('size (m): 0.500 0.125 0.250', 'outline: 1,2 4,2 3,6', 'normal: 0.000 -1.000'):
        assert words in answer_text(FOUND)


def test_the_relay_gives_the_extent_or_the_fitted_mesh_and_the_id():
    pytest.importorskip('vision_msgs')
    from triathlon_ros.ros import vision_relay as relay

    pose = Pose((0, 0, 0, 1), 0.1, (0, 0, 1), (0, 0, 2), 0.01, 1.0, True, (0, 0, 1), (1, 2, 3))
    fitted = Answer('pose', 'rgb', 5, 'camera', (Hypothesis('duck', 0.75),), pose=pose)
    duck = replace(THING, follow_up=fitted, id=8)
    result = message_of(replace(FOUND, detections=(THING, BARE, duck)))
    assert [each.id for each in relay.found_2d(result).detections] == ['7', '', '8']
    thing, duck = relay.found_3d(result).detections
    assert (xyz(thing.bbox.center.position), xyz(thing.bbox.size)) == (EXTENT.center, EXTENT.size)
    assert xyz(thing.results[0].pose.pose.position) == THING.position
    assert (xyz(duck.bbox.center.position), xyz(duck.bbox.size)) == ((0, 0, 3), (1, 2, 3))
    assert (thing.id, duck.id, duck.results[0].hypothesis.class_id) == ('7', '8', 'duck')
