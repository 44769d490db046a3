"""Judge a camera's messages by the node's own rules, for `triathlon doctor` and /diagnostics."""

from __future__ import annotations

import math
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from triathlon_ros.camera.feed import MAX_SKEW, CameraFeed, FeedSettings, rate_of
from triathlon_ros.camera.pairing import MAX_LEAD, Arrival
from triathlon_ros.camera.topics import GENERIC, PRESETS, Preset, base_topic, info_topic
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.decoding import encoding_of, is_compressed
from triathlon_ros.frames.frame import SECOND, Frame, Message
from triathlon_ros.frames.observation import Observation
from triathlon_ros.tasks.answer import HALLUCINATING
from triathlon_ros.tasks.question import Depth, Needs

LAUNCH = 'ros2 launch triathlon_ros triathlon.launch.py'
LAUNCH_ARGUMENTS = {
    'color/image': 'color_topic',
    'color/camera_info': 'color_info_topic',
    'depth/image': 'depth_topic',
    'depth/camera_info': 'depth_info_topic',
}
REALSENSE_RAW, REALSENSE_ALIGNED = '/depth/image_rect_raw', '/aligned_depth_to_color/image_raw'
# Beyond this, colour and depth of a moving robot show different things.
MAX_ADVISED_SKEW = 0.3
# What a fault in depth means to a task that answers nonetheless.
WITHOUT_DEPTH = {Depth.PREFERRED: HALLUCINATING, Depth.OPTIONAL: 'no position: '}
# Neighbours whose depths differ by more than this share lie on different things.
MIN_DEPTH_STEP = 0.05
# Pixels across which a step is still seen. A sensor leaves a shadow without depth beside each.
SHADOW = 8
GREEN = (0, 255, 0)


@dataclass
class Heard:
    """The last few messages of each topic; an empty list for one that was silent."""

    images: dict[str, deque[Arrival]] = field(default_factory=dict)
    infos: dict[str, deque[Arrival]] = field(default_factory=dict)

    def last_images(self) -> dict[str, Message]:
        return {topic: seen[-1].message for topic, seen in self.images.items() if seen}

    def overview(self) -> list[str]:
        lines = [f'{topic}: {_described(seen)}' for topic, seen in sorted(self.images.items())]
        return lines or [
            'No image topic is visible. Check that the driver runs, and that ROS_DOMAIN_ID, '
            'ROS_AUTOMATIC_DISCOVERY_RANGE and RMW_IMPLEMENTATION are the same as its own.'
        ]


@dataclass(frozen=True)
class Diagnosis:
    healthy: bool
    findings: list[str]
    launch_line: str
    frame: Frame | None  # the newest, with its depth as the node would use it


def diagnose(
    heard: Heard,
    topics: dict[str, str],
    settings: FeedSettings,
    transform: Sequence[float] | None,
    observe: Callable[[Frame], Observation] = Observation,
) -> Diagnosis:
    camera, preset = _matching_preset(heard, topics['color/image'])
    if 'depth/image' not in topics and (unusable := _unusable_depth(heard, topics['color/image'])):
        topics = topics | {'depth/image': unusable}
    settings = replace(
        settings,
        max_frame_age=math.inf,
        rig=replace(settings.rig, how_to_align=preset.align),
        topics=preset.topics() | topics,
    )
    feed, now = _filled_feed(heard, topics, settings)
    problems, health = _problems(feed, now, observe), feed.health(now)

    arguments = {'camera': camera} if camera else {}
    arguments |= _topic_arguments(
        topics, preset.topics(), keep_depth=bool(transform) or not problems
    )
    max_skew = settings.max_skew
    if health.skew is not None and max_skew < abs(health.skew) <= MAX_ADVISED_SKEW:
        max_skew = math.ceil(abs(health.skew) * 120) / 100
        # The launch line mends the pairing. Check again, for the faults that it hid.
        feed, now = _filled_feed(heard, topics, replace(settings, max_skew=max_skew))
        problems = list(dict.fromkeys(problems + _problems(feed, now, observe)))
    if max_skew != MAX_SKEW:
        arguments['max_skew'] = f'{max_skew:g}'
    if 0 < (slowest := min(health.color_rate, health.depth_rate or math.inf)) < 1.5:
        arguments['max_frame_age'] = str(math.ceil(2 / slowest))
    if transform:
        arguments['depth_to_color'] = ','.join(map(str, transform))

    if health.is_frozen:
        problems.append(f'{topics["color/image"]} is frozen: it repeats one image and its stamp')
    findings = [f'{name}: {topic}' for name, topic in topics.items()]
    findings += feed.oddities() + _clock_notes(heard.images[topics['color/image']][-1])
    findings += [f'PROBLEM: {problem}' for problem in problems] or ['Colour and depth pair well.']
    words = [shlex.quote(f'{name}:={value}') for name, value in arguments.items()]
    return Diagnosis(not problems, findings, ' '.join([LAUNCH, *words]), _newest(feed, now))


@dataclass
class CameraCheck:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # that change no answer
    serves_some: bool = False
    valid_depth: float | None = None


def check_camera(
    feed: CameraFeed,
    needs: Iterable[Needs],
    now: Callable[[], int],
    observe: Callable[[Frame], Observation] = Observation,
) -> CameraCheck:
    """Whether the camera's newest frame would do for these needs."""
    check = CameraCheck()
    # By cause: how it degrades the most demanding need that it affects; empty if that fails.
    problems: dict[str, str] = {}
    for need in sorted(needs, reverse=True):
        try:
            seen = observe(feed.newest(need, now()).frame(need.depth is not Depth.UNUSED))
        except TriathlonError as error:
            problems.setdefault(str(error), '')
            continue
        if seen.frame.depth is not None:
            check.valid_depth = float(np.mean(seen.frame.depth > 0))
        picture_fault = seen.picture.fault or seen.picture.cover
        fatal = [picture_fault * need.color, seen.intrinsics_fault * need.intrinsics]
        fatal.append(seen.frame.ignore_fault * need.ignore)
        if need.depth is Depth.REQUIRED:
            fatal.append(seen.depth_fault(seen.frame.whole))
        elif need.depth is Depth.PREFERRED or (
            need.depth is Depth.OPTIONAL and 'depth/image' in feed.advertised
        ):
            problems.setdefault(seen.depth_fault(seen.frame.whole), WITHOUT_DEPTH[need.depth])
        problems = problems | {cause: '' for cause in fatal if cause not in problems}
        check.serves_some |= not any(fatal)
    check.problems = [cost + cause for cause, cost in problems.items() if cause]
    check.warnings = feed.oddities()
    return check


def draw_depth_edges(color: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Marks the nearer side of each step in depth, to show whether it lies on the picture's edge.

    A hole within one surface is no step.
    """
    depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    behind = cv2.dilate(depth, np.ones((2 * SHADOW + 1,) * 2, np.uint8))
    farthest = cv2.dilate(np.where(depth > 0, depth, behind), np.ones((3, 3), np.uint8))
    picture = color.copy()
    picture[(depth > 0) & (farthest > depth * (1 + MIN_DEPTH_STEP))] = GREEN
    return picture


def _filled_feed(
    heard: Heard, topics: dict[str, str], settings: FeedSettings
) -> tuple[CameraFeed, int]:
    feed, by_topic = CameraFeed(settings), heard.images | heard.infos
    feed.advertised = frozenset(topics)
    arrivals = [(name, arrival) for name, topic in topics.items() for arrival in by_topic[topic]]
    for name, arrival in sorted(arrivals, key=lambda pair: pair[1].arrived):
        feed.add(name, arrival.message, arrival.arrived)
    return feed, max(arrival.arrived for _, arrival in arrivals) + SECOND // 5


def _problems(feed: CameraFeed, now: int, observe: Callable[[Frame], Observation]) -> list[str]:
    needs = [Needs(Depth.REQUIRED), Needs(Depth.UNUSED, intrinsics=True)]
    return check_camera(feed, needs, lambda: now, observe).problems


def _newest(feed: CameraFeed, now: int) -> Frame | None:
    with suppress(TriathlonError):
        return feed.newest(Needs(Depth.REQUIRED), now).frame()
    return None


def _unusable_depth(heard: Heard, color_topic: str) -> str | None:
    """A topic that is named like depth, but is silent or has an unknown encoding."""
    named = (topic for topic in heard.images if 'depth' in topic.lower() and topic != color_topic)
    return min(named, default=None)


def _matching_preset(heard: Heard, color_topic: str) -> tuple[str, Preset]:
    """The preset with which the node would find this topic, in the variant that it would take."""
    published = set(map(base_topic, heard.images))
    for name, preset in PRESETS.items():
        found = [variant for variant in preset.variants() if variant.color in published]
        if found and found[0].color == base_topic(color_topic):
            return name, found[0]
    return '', GENERIC


def _topic_arguments(
    topics: dict[str, str], defaults: dict[str, str], keep_depth: bool
) -> dict[str, str]:
    """What the launch file would not arrive at by itself."""
    arguments = {}
    for stream in ('color', 'depth'):
        image, info = topics.get(f'{stream}/image'), topics.get(f'{stream}/camera_info')
        default = defaults[f'{stream}/image']
        if image is None:
            continue
        base = base_topic(image)
        if base.endswith(REALSENSE_RAW) and not keep_depth:
            # A RealSense under another name: aligned depth will come beside the raw one.
            aligned = image.replace(REALSENSE_RAW, REALSENSE_ALIGNED)
            image, base, info = aligned, base_topic(aligned), None
        if base != default and stream == 'depth' and default.startswith('/') and not keep_depth:
            # Once alignment is on, the driver publishes where its preset listens.
            continue
        if base.lstrip('/') != default.lstrip('/'):
            arguments[LAUNCH_ARGUMENTS[f'{stream}/image']] = base
        if info and info != info_topic(base):
            arguments[LAUNCH_ARGUMENTS[f'{stream}/camera_info']] = info
        if base != image:
            arguments[f'{stream}_transport'] = image.rpartition('/')[2]
    return arguments


def _clock_notes(color: Arrival) -> list[str]:
    if color.stamp and not -SECOND < (offset := color.stamp - color.node_time) < MAX_LEAD:
        return [f"The camera's stamps are {offset / SECOND:+.1f} s from this machine's clock."]
    return []


def _described(seen: Sequence[Arrival]) -> str:
    if not seen:
        return 'advertised, but silent'
    image = seen[-1].message
    size = 'compressed' if is_compressed(image) else f'{image.width}x{image.height}'
    rate = rate_of(seen, seen[-1].arrived)
    return f'{size} {encoding_of(image)!r}, {rate:.1f} Hz, frame {image.header.frame_id!r}'
