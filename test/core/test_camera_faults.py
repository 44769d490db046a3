"""What a camera can get wrong without any error, and must never come out as a plain OK."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from support import wire
from support.pictures import make_frame
from support.tasks import make_detector, scores
from triathlon_ros import Box, Frame, Intrinsics, Toolbox
from triathlon_ros.camera.capture import Capture, Rig
from triathlon_ros.camera.doctor import check_camera
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadFrame, BadInput, StaleFrame
from triathlon_ros.frames.transforms import about_axis, angle_between, from_quaternion
from triathlon_ros.tasks.question import Depth, Needs

MS, BOTH = 10**6, Needs(Depth.PREFERRED)
FRAME, BOX = make_frame(size=(640, 480)), Box(360, 80, 240, 280)
AZURE = (0.46, -2.6, 0.0007, -0.0002, 1.5, 0.34, -2.4, 1.43)


@pytest.fixture(scope='module')
def toolbox(backbone, small_tasks):
    toolbox = Toolbox(small_tasks, 'cpu')
    toolbox.load(make_detector(backbone))
    return toolbox


@pytest.fixture(scope='module')
def shipped():
    return Toolbox(['object', 'pose', 'scene', 'detect'], 'cpu')


@pytest.fixture(scope='module')
def rooms(data):
    return [sample.source.load() for sample in read_dataset(data / 'nyuv2', 'scene').test[::70]]


def fed(frames, period=100):
    feed = CameraFeed(FeedSettings())
    for number, frame in enumerate(frames):
        for name, message in wire.camera(frame).items():
            feed.add(name, message, number * period * MS)
    return feed, (len(frames) - 1) * period * MS


@pytest.mark.parametrize(
    ('age', 'is_frozen'), [(0, True), (3600_000, False)], ids=['camera', 'bag']
)
def test_a_camera_that_goes_round_its_buffers_is_frozen_and_a_looping_bag_is_not(age, is_frozen):
    feed, start = CameraFeed(FeedSettings()), 10**7
    for step in range(40):
        frame = make_frame(step % 4, stamp=(start - age + step % 4 * 100) * MS)
        feed.add(
            'color/image', wire.color_message(frame), step * 100 * MS, (start + step * 100) * MS
        )
    assert bool(check_camera(feed, [Needs(Depth.UNUSED)], lambda: 3900 * MS).problems) == is_frozen


def test_one_image_and_stamp_over_and_over_is_stale_until_a_new_one_comes():
    frozen = [make_frame(stamp=5)] * 30
    feed, now = fed(frozen)
    with pytest.raises(StaleFrame, match='frozen'):
        feed.newest(BOTH, now)
    assert not check_camera(feed, [BOTH], lambda: now).serves_some
    feed, now = fed([*frozen, make_frame(1, stamp=3 * 10**9)])
    assert feed.newest(BOTH, now).frame().depth is not None


@pytest.mark.parametrize(
    ('seed_step', 'first_stamp', 'stamp_step', 'warning'),
    [
        (0, 1, 100, 'same picture'),
        (1, 0, 0, 'stamped zero'),
        (1, 7, 0, 'one stamp'),
        (1, 1, 100, ''),
    ],
)
def test_what_a_simulator_may_do_is_served_with_a_warning(
    seed_step, first_stamp, stamp_step, warning
):
    feed, now = fed(
        [make_frame(n * seed_step, stamp=first_stamp + n * stamp_step * MS) for n in range(15)]
    )
    check = check_camera(feed, [BOTH], lambda: now)
    assert check.serves_some and not check.problems
    assert warning in check.warnings[0] if warning else not check.warnings


@pytest.mark.parametrize(
    'values',
    [
        (1, 1, 0, 0),
        (572, 572, 1917, 1437),
        (0.9, 1.2, 0.5, 0.5),
        (1.93, 1.93, 320, 240),
        (572, 572, 0, 0),
        (910, 910, 640, 360),
        (286, 286, 160, 120),
        (572, 572, 500, 240),
        (572, 572, 320, 240, (50, -300, 0, 0, 1000)),
        (572, 572, 320, 240, (-3, 0, 0, 0, 0)),
        (572, 57, 320, 240),
        (572e3, 572e3, 320, 240),
    ],
)
def test_impossible_intrinsics_cost_only_what_needs_them(toolbox, values):
    frame = replace(FRAME, intrinsics=Intrinsics(*values))
    with pytest.raises(BadFrame, match="can't be those of this 640x480"):
        toolbox.estimate_pose(frame, BOX)
    found = toolbox.detect_objects(frame)
    assert found.detections and not any(each.position for each in found.detections)
    assert 'intrinsics' in found.position_fault and toolbox.classify_scene(frame).recognized


@pytest.mark.parametrize(
    ('size', 'intrinsics'),
    [
        ((64, 64), Intrinsics(300, 300, 170, -90)),
        ((320, 240), Intrinsics(572, 572, 10, 5, cropped=True)),
        ((200, 150), Intrinsics(572, 572, 21, 131)),
        ((640, 480), Intrinsics(150, 150, 330, 230)),
        ((640, 480), Intrinsics(5000, 5000, 300, 260)),
    ],
)
def test_crops_and_unusual_lenses_are_possible(toolbox, size, intrinsics):
    assert toolbox.estimate_pose(replace(make_frame(size=size), intrinsics=intrinsics)).pose


def test_p_stands_in_for_a_k_of_zeros():
    color, info = wire.info_message(FRAME), wire.info_message(FRAME, [0] * 9)
    info.p[:] = np.column_stack([FRAME.intrinsics.matrix(), np.zeros(3)]).ravel()
    images = wire.color_message(FRAME), wire.depth_message(FRAME)
    assert Capture(*images, color, info).frame().depth is not None
    assert Capture(*images, info, color).frame().intrinsics == FRAME.intrinsics


@pytest.mark.parametrize(
    ('model', 'coefficients'),
    [
        ('rational_polynomial', AZURE),
        ('plumb_bob', (-0.3, 0.1, 0, 0, 0)),
        ('equidistant', (0.02,) * 4),
    ],
)
def test_a_position_near_a_corner_allows_for_the_lens(toolbox, model, coefficients):
    point, project = np.array([0.5, 0.33, 1.0]), cv2.fisheye if model == 'equidistant' else cv2
    given = np.zeros(3), np.zeros(3), FRAME.intrinsics.matrix(), np.array(coefficients, float)
    u, v = project.projectPoints(point[None, None], *given)[0].ravel()
    frame = replace(FRAME, depth=np.linspace(1, 1.001, 640) * np.ones((480, 1)))
    info = replace(wire.info_message(frame), distortion_model=model, d=np.array(coefficients))
    capture = Capture(wire.color_message(frame), wire.depth_message(frame), info)
    box = Box(u - 19.5, v - 19.5, 40, 40)
    assert toolbox.estimate_pose(capture.frame(), box).pose.position == pytest.approx(
        point, abs=0.002
    )
    assert not replace(capture, rectified=True).frame().intrinsics.distortion


def test_registered_depth_is_bent_as_the_colour_image_is():
    depth = np.full((480, 640), 3.0)
    depth[400:420, 560:580] = 1
    infrared = replace(FRAME, depth=depth, frame_id='infrared')
    info = replace(wire.info_message(FRAME), d=np.array([-0.3, 0.1, 0, 0, 0]))
    messages = (
        wire.color_message(FRAME),
        wire.depth_message(infrared),
        info,
        wire.info_message(infrared),
    )
    bent = Capture(*messages, Rig.from_values([0] * 6 + [1])).frame().depth
    point = np.linalg.inv(FRAME.intrinsics.matrix()) @ (569.5, 409.5, 1)
    pixel = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), info.k.reshape(3, 3), info.d)[
        0
    ]
    assert np.argwhere(bent == 1).mean(axis=0)[::-1] * 640 / bent.shape[1] == pytest.approx(
        pixel.ravel(), abs=2
    )


@pytest.mark.parametrize('degrees', [90, 180, 270])
def test_a_turned_camera_gives_the_upright_one_s_answers_in_its_own_pixels(toolbox, degrees):
    turns, intrinsics = degrees // 90, FRAME.intrinsics

    def turned(box):
        mask = np.zeros((480, 640), np.uint8)
        mask[box.y : box.y + box.height, box.x : box.x + box.width] = 1
        return Box(*cv2.boundingRect(np.ascontiguousarray(np.rot90(mask, turns))))

    center = (intrinsics.cy, intrinsics.cx) if turns % 2 else (intrinsics.cx, intrinsics.cy)
    images = (np.ascontiguousarray(np.rot90(each, turns)) for each in (FRAME.color, FRAME.depth))
    frame, mounted = (
        Frame(*images, Intrinsics(intrinsics.fx, intrinsics.fy, *center)),
        Toolbox([], 'cpu', camera_rotation=degrees),
    )
    for task in toolbox.tasks.values():
        mounted.load(task)
    assert scores(mounted.classify_scene(frame)) == pytest.approx(
        scores(toolbox.classify_scene(FRAME)), abs=1e-3
    )
    upright, pose = (
        toolbox.estimate_pose(FRAME, BOX).pose,
        mounted.estimate_pose(frame, turned(BOX)).pose,
    )
    mounting = about_axis((0, 0, -1), np.radians(degrees))
    assert pose.position == pytest.approx(mounting @ upright.position, abs=0.01)
    assert (
        angle_between(
            from_quaternion(pose.orientation), mounting @ from_quaternion(upright.orientation)
        )
        < 0.01
    )
    best, found = (
        toolbox.detect_objects(FRAME).detections[0],
        mounted.detect_objects(frame).detections[0],
    )
    assert vars(found.box) == pytest.approx(vars(turned(best.box)), abs=2)


def test_a_mounting_is_a_quarter_turn():
    with pytest.raises(BadInput, match='camera_rotation'):
        Toolbox([], camera_rotation=45)


@pytest.mark.parametrize('depth', [FRAME.depth / 1000, make_frame(5, (640, 480)).depth])
def test_depth_that_contradicts_the_picture_is_not_used(toolbox, small_tasks, depth):
    frame = replace(FRAME, depth=depth)
    answer = toolbox.estimate_pose(frame, BOX)
    assert answer.pose.position is None and 'depth' in answer.position_fault
    with pytest.raises(BadFrame, match='needs depth'):
        toolbox.classify_scene(frame)
    assert Toolbox(small_tasks, 'cpu', check_depth=False).classify_scene(frame).modality == 'rgbd'


def test_real_depth_is_used_and_the_same_in_another_unit_is_not(shipped, rooms):
    assert not any(shipped.observe(room).depth_fault(room.whole) for room in rooms)
    for factor in (5, 10):
        wrong = [replace(room, depth=room.depth * factor) for room in rooms]
        assert np.mean(['unit' in shipped.observe(f).depth_fault(f.whole) for f in wrong]) >= 0.9
    answer, without = (
        shipped.detect_objects(replace(rooms[0], depth=d)) for d in (wrong[0].depth, None)
    )
    assert answer.modality == 'hallucinated' and answer.detections == without.detections


def test_depth_that_makes_a_known_object_huge_gives_no_position(toolbox):
    task, size = (
        toolbox.tasks['pose'],
        280 / 512 * toolbox.estimate_pose(FRAME, BOX).pose.position[2],
    )
    for known, has_position in [(size, True), (size / 5, False), (size * 5, False)]:
        info = replace(task.info, sizes={'a': (0.8 * known, 1.2 * known)})
        toolbox.load(replace(task, name='sized', info=info))
        answer = toolbox.ask('sized', FRAME, BOX)
        assert bool(answer.pose.position) == has_position != ('measures' in answer.position_fault)


def spoiled(frame):
    rng, (height, width) = np.random.default_rng(0), frame.color.shape[:2]
    covered = np.full_like(frame.color, 14)
    covered[:, : width // 10] = frame.color[:, : width // 10]
    static = rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return {
        'noise': rng.integers(0, 256, frame.color.shape, np.uint8),
        'mostly noise': cv2.resize(static, frame.size),
        'covered': covered,
        'no detail': np.where(covered == 14, np.uint8(140), covered),
        'blurred': cv2.blur(frame.color, (61, 1)),
        'dark': frame.color // 9,
        'blurred|no detail': cv2.GaussianBlur(frame.color, (0, 0), 16),
    }


def test_depth_that_vetoes_every_box_is_not_an_empty_room(shipped, rooms):
    furnished = [
        room for room in rooms if len(shipped.ask('detect', room, None, 'rgb').detections) > 1
    ]
    for room in furnished:
        assert shipped.detect_objects(room).modality == 'rgbd'
        wall = np.linspace(2, 2.001, 320) * np.ones((240, 1))
        answer = shipped.detect_objects(replace(room, depth=wall))
        assert not (answer.recognized or answer.detections)
        assert 'depth shows nothing' in answer.refusal
    assert furnished


def test_one_small_thing_on_a_plain_table_is_looked_at(toolbox):
    table = np.full((480, 640, 3), 200, np.uint8)
    cv2.circle(table, (320, 240), 16, (180, 30, 30), -1)
    assert toolbox.classify_object(Frame(table), Box(300, 220, 40, 40)).recognized
    assert 'no detail' in toolbox.classify_object(Frame(table), Box(100, 220, 40, 40)).refusal


def test_a_useless_picture_is_never_an_empty_room(shipped, rooms):
    for cause, color in spoiled(rooms[1]).items():
        for name in ('detect', 'scene'):
            refusal = shipped.ask(name, replace(rooms[1], color=color)).refusal
            assert any(word in refusal for word in cause.split('|')), (cause, name)


def test_a_blurred_dark_or_tiny_object_is_refused_with_the_cause(shipped, data):
    for sample in read_dataset(data / 'lmo_frames', 'pose').test[::10]:
        frame = sample.source.load()
        box, blurred = sample.box_in(frame), cv2.GaussianBlur(frame.color, (0, 0), 8)
        assert 'blurred' in shipped.estimate_pose(replace(frame, color=blurred), box).refusal
        assert (
            'dark' in shipped.classify_object(replace(frame, color=frame.color // 9), box).refusal
        )
    assert '16x12' in shipped.classify_object(Frame(cv2.resize(frame.color, (16, 12)))).refusal
    assert 'too small' in shipped.classify_object(frame, Box(300, 200, 12, 9)).refusal


@pytest.mark.parametrize('size', [(640, 2), (3, 4000), (5000, 1), (8000, 9)], ids=str)
def test_a_sliver_of_a_picture_is_refused_and_breaks_nothing(toolbox, size):
    color = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    depth = np.linspace(1, 1.01, color[..., 0].size).reshape(color.shape[:2])
    for task in ('scene', 'object'):
        assert toolbox.ask(task, Frame(color, depth)).refusal
