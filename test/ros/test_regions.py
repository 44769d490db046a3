"""The roi, the ignore mask, the workspace and masks, on a running node."""

from dataclasses import replace

import numpy as np
import pytest
from sensor_msgs.msg import Image

from support import wire
from support.live import Robot, eventually, listening, now, streaming
from triathlon_ros import Question
from triathlon_ros.camera.topics import IGNORE, INPUTS
from triathlon_ros.errors import BadInput, NoTransform
from triathlon_ros.msg import Detections, Result
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import status_name
from triathlon_ros.ros.node.parameters import Parameters

pytest.importorskip('embreex')


@pytest.fixture(scope='module')
def shot():
    """The frame, the boat's box, and a mask over it."""
    from support.table import boat_shot

    frame, box = boat_shot()
    ignore = np.zeros(frame.size[::-1], np.uint8)
    ignore[box.slices] = 255
    return frame, box, ignore


def test_requests_and_topics_keep_off_the_ignore_mask(node, shot):
    (frame, box, ignore), masks = shot, []

    def moment():
        messages = wire.camera(now(frame))
        header = messages['depth/image'].header
        for mask in masks:
            messages[IGNORE] = wire.raw(mask, 'mono8', header)
        return messages

    topics = {name: name for name in INPUTS} | {IGNORE: 'arm/mask'}
    settings = {'tasks': 'tugboat,imagenet', 'stream_masks': True, 'max_frame_age': 3}
    with (
        Robot(node, remap={IGNORE: 'arm/mask'}, **settings) as robot,
        TriathlonClient(node, f'{robot.namespace}/triathlon', 20) as client,
        robot.player(topics=topics) as player,
    ):
        asked = {'task': 'tugboat', 'frame': frame}
        (boat,) = client.detect_objects(masks=True, roi=box, **asked).detections
        assert boat.mask.shape == (boat.box.height, boat.box.width) and boat.mask.mean() > 0.3
        assert 'outside the roi' in client.detect_objects(roi=replace(box, x=0), **asked).left_out
        hidden = client.detect_objects(task='tugboat', frame=replace(frame, ignore=ignore))
        assert not hidden.detections and 'ignore mask' in hidden.left_out

        def reply():
            return robot.ask('detect', task='tugboat')

        player.wait_for_listener()
        with streaming(player, moment, 0.25):
            eventually(reply, lambda r: 'no ignore mask has come' in r.status.message)
            masks.append(0 * ignore)
            eventually(reply, lambda r: len(r.detections) == 1)
            with listening(robot, 'tracked', Detections) as take:
                assert eventually(take, lambda m: m.detections).detections[0].mask.width
            with listening(robot, 'debug_image', Image) as take:
                assert take().width == 640
            masks[0] = ignore
            eventually(reply, lambda r: status_name(r) == 'OK' and not r.detections)
            masks.clear()
            eventually(reply, lambda r: status_name(r) == 'STALE_FRAME')
            assert robot.ask('object', task='imagenet').hypotheses
            with listening(robot, 'tracked', Detections) as take:
                assert 'self-filter' in take().status.message


def test_the_workspace_holds_for_every_search_or_else_it_fails(node, shot):
    frame, box, _ = shot
    settings = {'workspace': '-1,-1,2,1,1,3', 'target_frame': 'camera', 'transform_timeout': 0}
    with (
        Robot(node, tasks='tugboat', max_frame_age=3, **settings) as robot,
        TriathlonClient(node, f'{robot.namespace}/triathlon', 20) as client,
        robot.player() as player,
    ):
        questions = (
            Question('tugboat', kind='detect'),
            Question('tugboat'),
            Question('tugboat', box),
        )
        found, best, boxed = client.answer(frame, questions)
        assert not found.detections and found.left_out == 'left out: 1 thing outside the workspace'
        assert 'outside the workspace' in best.refusal and boxed.recognized
        with pytest.raises(NoTransform, match='workspace'):
            other = replace(now(frame), frame_id='wrist')
            client.detect_objects(task='tugboat', frame=other, target_frame='wrist')

        player.wait_for_listener()
        with (
            streaming(player, lambda: wire.camera(now(frame)), 0.25),
            listening(robot, 'pose', Result) as take,
        ):
            result = eventually(take, lambda m: m.causes.left_out)
            assert status_name(result) == 'UNRECOGNIZED' and not result.has_pose


@pytest.mark.parametrize('name', ['workspace', 'stream_roi'])
def test_a_parameter_that_is_no_box_is_refused(name):
    with pytest.raises(BadInput, match=name):
        Parameters.from_values({name: [0, 0, 0, -1, 1, 1]})
