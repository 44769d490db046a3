"""The camera's latest messages, and the choice among them that a request is answered from."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from triathlon_ros.camera.capture import Capture, Choice, Rig, choose
from triathlon_ros.camera.pairing import HISTORY, MAX_DELAY, PATIENCE, Arrival, Pairing
from triathlon_ros.camera.topics import GENERIC, IGNORE
from triathlon_ros.errors import NoFrame, StaleFrame, TriathlonError
from triathlon_ros.frames.frame import SECOND, Message, stamp_of
from triathlon_ros.tasks.question import Depth, Needs

MAX_SKEW = 0.05
# A not_before this far ahead may be a wait on the node's clock, not a time on the camera's.
MAX_WAIT = 120 * SECOND
# Depth is lost once no pair has come for this long: more than one dropped frame takes at 6 Hz.
DEPTH_LOST = SECOND * 35 // 100
# A colour topic that is still silent so long after the first depth is taken to be turned off.
NO_COLOR = SECOND
RECTIFIED = re.compile(r'(^|[/_])(rect|rectified|undistorted)($|[/_])')
# So many equal pictures in a row come from no real sensor, which has noise.
REPEATS = 3
NO_INTRINSICS = 'this task needs intrinsics, and nothing has come on'
AWAITING_DEPTH = 'the newest colour image is waiting for its depth'


@dataclass(frozen=True)
class FeedSettings:
    max_frame_age: float = 1.0
    max_skew: float = MAX_SKEW
    rig: Rig = field(default_factory=Rig)
    topics: dict[str, str] = field(default_factory=GENERIC.topics)  # by input, for messages


@dataclass(frozen=True)
class FeedHealth:
    """In hertz and seconds; None until there is something to measure."""

    color_rate: float
    depth_rate: float
    frame_age: float | None
    skew: float | None
    is_frozen: bool


class CameraFeed:
    """Thread-safe. Times are nanoseconds, and `now` is on the steady clock of the arrivals."""

    def __init__(self, settings: FeedSettings, history: int = HISTORY) -> None:
        self._settings = settings
        self._pairing = Pairing(round(settings.max_skew * SECOND), history)
        self._masks = Pairing(self._pairing.max_skew, history)  # in the place of depth
        self._infos: dict[str, Message] = {}
        self._lock = threading.Lock()
        self._was_on_time: set[str] = set()
        self._last: Capture | None = None
        self._first_depth: int | None = None
        # The inputs that are known to have a publisher.
        self.advertised: frozenset[str] = frozenset()
        # Once it is true, what searches a frame waits for that frame's ignore mask.
        self.expects_masks = False

    def add(self, name: str, message: Message, now: int, node_time: int = 0) -> Arrival:
        """Keep a message of the input `name`."""
        arrival = Arrival(message, stamp_of(message), now, node_time)
        with self._lock:
            if node_time and arrival.is_on_node_clock:
                self._was_on_time.add(name)
            if name == 'color/image':
                arrival = self._pairing.add_color(arrival)
            elif name == 'depth/image':
                arrival = self._pairing.add_depth(arrival)
                self._first_depth = now if self._first_depth is None else self._first_depth
            elif name == IGNORE:
                arrival, self.expects_masks = self._masks.add_depth(arrival), True
            else:
                self._infos[name] = message
        return arrival

    def forget_info(self, name: str) -> None:
        with self._lock:
            self._infos.pop(name, None)

    def choose(self, needs: Sequence[Needs | TriathlonError], now: int, not_before: int) -> Choice:
        return choose(needs, lambda each: self.newest(each, now, not_before))

    def newest(self, needs: Needs, now: int, not_before: int = 0) -> Capture:
        with self._lock:
            if self._has_only_depth(now):
                return self._depth_alone(needs, self._pairing.depths, now, not_before)
            color, depth = self._fresh('color/image', self._pairing.colors, now), None
            if needs.depth is Depth.REQUIRED:
                self._fresh('depth/image', self._pairing.depths, now)
                pair = self._fresh_pair(now)
                if pair is None:
                    raise self._unpaired(color)
                color, depth = pair
            elif needs.depth is Depth.PREFERRED:
                color, depth = self._pair_unless_lost(now) or (color, None)
            elif needs.depth is Depth.OPTIONAL and 'depth/image' in self.advertised:
                color, depth = self._with_depth_if_prompt(now)
            if needs.ignore and self.expects_masks:
                colors = [c for c in self._pairing.colors if not depth or self._pairing.partner(c)]
                color = self._newest_masked([c for c in colors if c.arrived <= color.arrived], now)
                depth = depth and self._pairing.partner(color)
            _check_not_before(color, not_before)
            return self._capture(needs, color, depth, now)

    def has_image_since(self, not_before: int) -> bool:
        """Whether one was captured from then on, however old or incomplete it is."""
        with self._lock:
            images = self._pairing.colors or self._pairing.depths
            return bool(images) and captured(images[-1], not_before) >= not_before

    def around(self, color: Arrival, needs: Needs) -> Capture:
        """The capture of one particular colour image, or depth image if there is no colour."""
        with self._lock:
            if needs.ignore and self.expects_masks and not self._masks.partner(color):
                raise NoFrame(self._why_no_mask(color))
            if not self._pairing.colors:
                needs = replace(needs, ignore=False)  # It has its mask, and no closer will come.
                return self._depth_alone(needs, [color], color.arrived)
            depth = self._pairing.partner(self._fresh('color/image', [color], color.arrived))
            if needs.depth is Depth.REQUIRED and depth is None:
                raise self._unpaired(color)
            return self._capture(needs, color, depth, color.arrived)

    def health(self, now: int) -> FeedHealth:
        with self._lock:
            colors, depths = self._pairing.colors, self._pairing.depths
            offset = self._offset() if colors and depths else None
            images = colors or depths
            age = (now - images[-1].first_arrived) / SECOND if images else None
            is_frozen = len(colors) > 1 and all(each.repeated for each in [*colors][1:])
            return FeedHealth(rate_of(colors, now), rate_of(depths, now), age, offset, is_frozen)

    def oddities(self) -> list[str]:
        """What a simulator may do, but a real camera only if something is wrong."""
        with self._lock:
            recent = {
                'color/image': [*self._pairing.colors],
                'depth/image': [*self._pairing.depths],
            }
        found = []
        for name, arrivals in recent.items():
            topic, last = self._settings.topics[name], arrivals[-REPEATS:]
            if last and not last[-1].stamp:
                found.append(f'{topic} is stamped zero, so images are paired by arrival')
            elif (
                name in self._was_on_time
                and last
                and last[-1].node_time - last[-1].stamp > MAX_DELAY
            ):
                lag = (last[-1].node_time - last[-1].stamp) / SECOND
                found.append(f'{topic} has fallen {lag:.0f} s behind, or its clock has')
            if len(last) < REPEATS or last[-1].repeated:
                continue
            if all(each.has_pixels_of(last[-1]) for each in last[:-1]):
                found.append(f'{topic} repeats the same picture; the camera may be frozen')
            elif last[0].stamp == last[-1].stamp != 0:
                found.append(f"{topic} repeats one stamp; the camera's clock may have stopped")
        return found

    def _has_only_depth(self, now: int) -> bool:
        """A camera whose picture has stopped is at fault: boxes are in that picture's pixels."""
        if self._pairing.colors:
            return False
        if 'color/image' in self.advertised:
            return self._first_depth is not None and now - self._first_depth > NO_COLOR
        return self._first_depth is not None or 'depth/image' in self.advertised

    def _depth_alone(
        self, needs: Needs, depths: Sequence[Arrival], now: int, not_before: int = 0
    ) -> Capture:
        topics, no_color = self._settings.topics, str(self._silent('color/image'))
        if needs.color:
            raise NoFrame(f'this task needs a picture, but {no_color}')
        depth = self._fresh('depth/image', depths, now)
        if needs.ignore and self.expects_masks:
            depth = self._newest_masked(depths, now)
        _check_not_before(depth, not_before)
        # Aligned depth may have only the colour camera's.
        info = self._infos.get('depth/camera_info')
        shared = self._infos.get('color/camera_info')
        if shared and shared.header.frame_id == depth.message.header.frame_id:
            info = info or (None if 'depth/camera_info' in self.advertised else shared)
        if needs.intrinsics and not info:
            raise NoFrame(f'{NO_INTRINSICS} {topics["depth/camera_info"]}')
        capture = Capture(
            None,
            depth.message,
            info,
            rectified=bool(RECTIFIED.search(topics['depth/image'])),
            expires=depth.first_arrived + self._settings.max_frame_age * SECOND,
            first_arrived=depth.first_arrived,
            no_color=no_color,
        )
        return self._shared(capture, depth)

    def _fresh_pair(self, now: int) -> tuple[Arrival, Arrival] | None:
        pair = self._pairing.newest_pair(now)
        return None if not pair or any(self._too_old(each, now) for each in pair) else pair

    def _pair_unless_lost(self, now: int) -> tuple[Arrival, Arrival] | None:
        colors = self._pairing.colors
        pair = None if self._late_info() else self._fresh_pair(now)
        if pair:
            waits = [now - color.arrived for color in colors if color.arrived > pair[0].arrived]
            # With a slow camera, one image alone may have lost its depth.
            has_gap = (
                sum(wait > PATIENCE for wait in waits) > 1 or max(waits, default=0) > DEPTH_LOST
            )
            is_lost = has_gap and now - max(each.arrived for each in pair) > DEPTH_LOST
            return None if is_lost else pair
        waited = max(now - color.arrived for color in colors if not self._too_old(color, now))
        patience = min(2 * PATIENCE, self._settings.max_frame_age * SECOND / 4)
        if 'depth/image' in self.advertised and waited <= patience and len(colors) < HISTORY:
            raise NoFrame(AWAITING_DEPTH)
        return None

    def _with_depth_if_prompt(self, now: int) -> tuple[Arrival, Arrival | None]:
        """The newest colour image that has its depth, or has waited long enough for it."""
        pair, colors = self._fresh_pair(now), self._pairing.colors
        patience = min(PATIENCE, self._settings.max_frame_age * SECOND / 4)
        for color in reversed(colors):
            if pair and color is pair[0]:
                return pair
            if now - color.arrived > patience or (color is colors[0] and len(colors) == HISTORY):
                return (colors[-1] if self._too_old(color, now) else color), None
        raise NoFrame(AWAITING_DEPTH)

    def _capture(self, needs: Needs, color: Arrival, depth: Arrival | None, now: int) -> Capture:
        infos, topics = self._infos, self._settings.topics
        if needs.intrinsics and 'color/camera_info' not in infos:
            raise NoFrame(f'{NO_INTRINSICS} {topics["color/camera_info"]}')
        if late := self._late_info():
            if needs.depth is Depth.REQUIRED:
                raise NoFrame(late)
            depth = None
        # Compared with itself, one CameraInfo would prove any depth aligned.
        is_shared = topics['color/camera_info'] == topics['depth/camera_info']
        capture = Capture(
            color.message,
            depth.message if depth else None,
            infos.get('color/camera_info'),
            None if is_shared else infos.get('depth/camera_info'),
            self._settings.rig,
            rectified=bool(RECTIFIED.search(topics['color/image'])),
            no_depth='' if depth else self._why_no_depth(color, now),
            expires=min(color.first_arrived, (depth or color).first_arrived)
            + self._settings.max_frame_age * SECOND,
            first_arrived=color.first_arrived,
        )
        return self._shared(capture, color)

    def _newest_masked(self, images: Sequence[Arrival], now: int) -> Arrival:
        """A mask comes after its image. One of another moment would hide the wrong pixels."""
        for image in reversed(images):
            if not self._too_old(image, now) and self._masks.settled_partner(image, now):
                return image
        masks = self._masks.depths
        is_stale = masks and self._too_old(masks[-1], now)
        raise (StaleFrame if is_stale else NoFrame)(self._why_no_mask(images[-1]))

    def _why_no_mask(self, image: Arrival) -> str:
        topic = self._settings.topics.get(IGNORE, IGNORE)
        if not self._masks.depths:
            return f'no ignore mask has come on {topic}; check that the self-filter is running'
        return (
            f'the ignore mask on {topic} is {self._masks.offset(image) / SECOND:+.3f} s from the '
            f'image, and max_skew is {self._settings.max_skew:g} s; check that the self-filter is '
            "running, and gives each mask its image's stamp"
        )

    def _shared(self, capture: Capture, image: Arrival) -> Capture:
        """With its mask. Requests about one frame get one capture, which is decoded once."""
        if mask := self._masks.partner(image):
            capture = replace(capture, ignore=mask.message)
        elif self.expects_masks:
            capture = replace(capture, ignore_fault=self._why_no_mask(image))
        if not (self._last and self._last.is_same(capture)):
            self._last = capture
        return self._last

    def _late_info(self) -> str:
        """Only the two CameraInfos can prove alignment, so wait for them if they are to be had."""
        both = {'color/camera_info', 'depth/camera_info'}
        if both <= self.advertised and (late := both - self._infos.keys()):
            topic = self._settings.topics[min(late)]
            return f'waiting for a CameraInfo on {topic}, to check that depth is aligned to colour'
        return ''

    def _why_no_depth(self, color: Arrival, now: int) -> str:
        depths, topic = self._pairing.depths, self._settings.topics['depth/image']
        if not depths:
            return str(self._silent('depth/image'))
        if (silence := now - depths[-1].arrived) > DEPTH_LOST:
            return f'the last image on {topic} came {silence / SECOND:.1f} s ago'
        return self._late_info() or str(self._unpaired(color))

    def _too_old(self, arrival: Arrival, now: int) -> bool:
        return now - arrival.first_arrived > self._settings.max_frame_age * SECOND

    def _fresh(self, name: str, arrivals: Sequence[Arrival], now: int) -> Arrival:
        if not arrivals:
            raise self._silent(name)
        newest, topic = arrivals[-1], self._settings.topics[name]
        if not self._too_old(newest, now):
            return newest
        age = (now - newest.first_arrived) / SECOND
        cause = f'the last image on {topic} came {age:.1f} s ago'
        if newest.repeated > now - newest.arrived:
            cause = f'{topic} is frozen: it has repeated one image and its stamp for {age:.1f} s'
        raise StaleFrame(
            f'{cause}, and max_frame_age is {self._settings.max_frame_age:g} s; '
            'check that the camera is running, or raise max_frame_age if it is triggered or slow'
        )

    def _silent(self, name: str) -> NoFrame:
        topic = self._settings.topics[name]
        if name in self.advertised:
            return NoFrame(f'{topic} has a publisher, but no image has come on it yet')
        advice = 'start the camera, or run `triathlon doctor` to find its topics'
        if name == 'depth/image':
            advice = f'for aligned depth, {self._settings.rig.how_to_align}'
        return NoFrame(f'nothing publishes on {topic}; {advice}')

    def _unpaired(self, color: Arrival) -> NoFrame:
        if not self._pairing.depths:
            return self._silent('depth/image')
        offset = self._pairing.offset(color) / SECOND
        if abs(offset) <= self._settings.max_skew:
            return NoFrame(AWAITING_DEPTH)
        return NoFrame(
            f'colour and depth do not pair: depth is {offset:+.3f} s from colour, and '
            f'max_skew is {self._settings.max_skew:g} s; synchronise the driver, or raise max_skew'
        )

    def _offset(self) -> float:
        """Between the closest recent images; the newest colour may still be waiting for depth."""
        recent = list(self._pairing.colors)[-HISTORY // 2 :]
        return min(map(self._pairing.offset, recent), key=abs) / SECOND


def _check_not_before(image: Arrival, not_before: int) -> None:
    if not_before and (early := not_before - captured(image, not_before)) > 0:
        lead = (image.stamp - image.node_time) / SECOND
        clock = f"; its stamp was {lead:+.3f} s from the node's clock" * bool(image.stamp)
        raise NoFrame(f'the newest frame is {early / SECOND:.3f} s short of not_before{clock}')


def captured(color: Arrival, not_before: int) -> int:
    """The capture time, on the clock that `not_before` is on.

    A camera whose clock is hours ahead must not pass an old picture off as new. Its arrival then
    stands in for the stamp, unless the caller evidently counts in the camera's own time.
    """
    lead = color.stamp - color.node_time
    is_nearer = abs(not_before - color.stamp) < abs(not_before - color.node_time)
    in_camera_time = is_nearer and not 0 < lead < MAX_WAIT
    return (
        color.stamp
        if color.stamp and (color.is_on_node_clock or in_camera_time)
        else color.node_time
    )


def rate_of(arrivals: Sequence[Arrival], now: int) -> float:
    if len(arrivals) < 2:
        return 0.0
    period = (arrivals[-1].arrived - arrivals[0].arrived) / (len(arrivals) - 1)
    silence = now - arrivals[-1].arrived
    return 0.0 if silence > max(3 * period, SECOND) else SECOND / max(period, 1)
