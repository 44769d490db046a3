"""The cases that start a node, and measure it from this process."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest

from speed import peers, scenes
from speed.answers import demo_table
from speed.bench import (
    Bench,
    Figure,
    InPython,
    Request,
    command_for,
    milliseconds,
    ratio,
    resident_megabytes,
)
from speed.networks import passes_of
from speed.scenes import ROUND, SIZES, boxes_of, camera_frame, round_of
from tools.harness.caller import Caller
from tools.harness.camera import RATE, Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from triathlon_ros.camera.topics import INPUTS
from triathlon_ros.cli.speed import Call, Contender, in_turns
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import SECOND, Frame, stamp_of
from triathlon_ros.msg import Detections, Result
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import outcome_from, question_message, roi_message, time_from
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.ros.transport import QUEUE, image_sockets
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.answer import Outcome
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import SHIPPED
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox

TRANSPORTS = {'color': 'compressed', 'depth': 'compressedDepth'}
MANY_BOXES, ROUNDS_A_TURN = 30, 12
# Time for the node to take a frame in; a camera's frame has long arrived when a planner asks.
SECONDS_A_MEGAPIXEL = 0.03
SCENE_CHANGE = 0.06  # seconds, so that no colour image pairs with the last scene's depth
SETTLE_SECONDS, FIRST_SEARCH_SECONDS = 0.5, 60


@dataclass(frozen=True)
class OnTheNode:
    own: Node
    name: str
    server: NodeProcess
    caller: Caller
    camera: Callable[[Frame], Camera]
    seconds_to_start: float

    def calls(self, *requests: Request, singly: bool = False) -> Iterator[Call]:
        """Through `~/perceive`, or `singly` through each question's own service."""
        ready = [(self.camera(frame), [*map(question_message, qs)]) for frame, qs in requests]
        for camera, questions in cycle(ready):
            stamp, megapixels = camera.shoot(), camera.frame.color[..., 0].size / 1e6
            time.sleep(SCENE_CHANGE if len(ready) > 1 else SECONDS_A_MEGAPIXEL * megapixels)
            yield partial(self._ask, questions, stamp, singly)

    def outcome(self, result: Any) -> Outcome:
        return outcome_from(result)

    def _ask(self, questions: list[Any], stamp: int, singly: bool) -> Any:
        since = time_from(stamp)
        if singly:
            replies = [self.caller.put(each, not_before=since) for each in questions]
        else:
            reply = self.caller.call(Perceive, 'perceive', questions=questions, not_before=since)
            replies = reply.answers or [reply]
        for reply in replies:
            if stamp_of(reply) != stamp or not _used_the_frame(reply):
                raise TriathlonError(f'the node did not use the frame: {reply.status.message}')
        return replies[0]


@contextmanager
def started(
    bench: Bench, *tasks: str | Path, is_compressed: bool = False, **parameters: Any
) -> Iterator[OnTheNode]:
    """A node with a second of frames in its history. Without `tasks`, it has the shipped ones."""
    namespace = f'/speed_{os.getpid()}_{time.monotonic_ns()}'
    name, transports = f'{namespace}/triathlon', TRANSPORTS if is_compressed else {}
    images = {f'{stream}/image': f'{stream}/image/{each}' for stream, each in transports.items()}
    topics, types = {n: images.get(n, n) for n in INPUTS}, dict.fromkeys(images, CompressedImage)
    parameters |= {f'{stream}_transport': each for stream, each in transports.items()}
    parameters |= {'tasks': tasks or SHIPPED, 'device': bench.device, 'frame_timeout': 10}
    with standalone_node('speed') as own:
        start = time.monotonic()
        with NodeProcess(namespace, backbone=bench.backbone or '', **parameters) as server:
            server.wait_for()
            seconds = time.monotonic() - start
            with Player(own, namespace, topics, types) as player, Caller(own, name) as caller:
                player.wait_for_listener()
                camera = partial(Camera, player, is_compressed=is_compressed)
                camera(camera_frame()).stream(1)
                yield OnTheNode(own, name, server, caller, camera, seconds)


def rounds(bench: Bench) -> Iterator[Figure]:
    """A round asks for scene, object and pose about a frame that is new to the node."""
    frame = camera_frame()

    def megabytes(node: OnTheNode) -> float:
        next(node.calls((frame, round_of(frame)), singly=True))()
        return resident_megabytes(node.server.process.pid)

    on_cpu = bench.device == 'cpu'  # The targets of size and start are a CPU's.
    with started(bench, precision='fp32') as node:
        yield Figure('resident in fp32', megabytes(node), 'MB')
    with started(bench, stream_rate=RATE) as node:
        yield Figure(
            'from start to ready', node.seconds_to_start, 's', at_most=2 if on_cpu else None
        )
        yield from _idle(node, node.camera(frame), seconds=bench.turns)
        yield Figure('resident', megabytes(node), 'MB', at_most=400 if on_cpu else None)
        yield from _timed_rounds(bench, node, frame)
        yield from _on_the_topics(node, frame, seconds=bench.turns)


def _timed_rounds(bench: Bench, node: OnTheNode, frame: Frame) -> Iterator[Figure]:
    frames = {f'a round at {name}': camera_frame(size) for name, size in SIZES.items()}
    smallest, *_, largest = frames
    passes, boxes = passes_of(bench.toolbox(*ROUND), round_of(frame), frame), f'{MANY_BOXES} boxes'

    def after_a_pause() -> Iterator[Call]:
        while True:
            time.sleep(0.01)  # As before a round: a core that has slept starts slower.
            yield passes

    contenders: dict[str, Contender] = {
        **{name: node.calls((each, round_of(each))) for name, each in frames.items()},
        'a round in three calls': node.calls((frame, round_of(frame)), singly=True),
        "a round's passes alone": after_a_pause(),
        'one box': node.calls((frame, boxes_of(frame, 1))),
        boxes: node.calls((frame, boxes_of(frame, MANY_BOXES))),
        'PyTorch': peers.pytorch(load_backbone(bench.backbone), peers.picture(224), bench.device),
    }
    timings = in_turns(contenders, bench.turns, ROUNDS_A_TURN)
    times = {name: median(each.milliseconds) for name, each in timings.items()}
    times['six passes in PyTorch'] = 6 * times.pop('PyTorch')
    times |= {f'{n}, p99': float(np.percentile(timings[n].milliseconds, 99)) for n in frames}
    yield from milliseconds(times)
    yield ratio(times, 'six passes in PyTorch', smallest, at_least=7)
    yield ratio(times, largest, smallest, at_most=1.3)
    yield ratio(times, boxes, 'one box', at_most=15)
    overhead = 1 - times["a round's passes alone"] / times[smallest]
    yield Figure('share of a round beyond its passes', 100 * overhead, '%', at_most=20)


def _idle(node: OnTheNode, camera: Camera, seconds: float) -> Iterator[Figure]:
    command = command_for(listen, node.server.namespace)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        assert listener.stdout
        listener.stdout.readline()
        camera.stream(2)
        pids = node.server.process.pid, listener.pid
        ours, least = _percent_of_a_core(pids, lambda: camera.stream(seconds))
        in_silence, _ = _percent_of_a_core(pids, lambda: time.sleep(seconds / 2))
    yield Figure('idle with a 30 Hz camera, of one core', ours, '%')
    yield Figure('that / a subscriber that does nothing', ours / least, 'x', at_most=1.2)
    yield Figure('idle with no camera, of one core', in_silence, '%')


def listen(namespace: str) -> None:
    """The least that listening costs. Prints a line when ready, and ends when its input closes."""
    streams = [[f'{namespace}/{name}'] for name in INPUTS if name.endswith('image')]
    with image_sockets(streams), standalone_node('bystander', namespace=namespace) as node:
        for name in INPUTS:
            kind = Image if name.endswith('image') else CameraInfo
            node.create_subscription(kind, name, lambda message: None, QUEUE)
        print(flush=True)
        sys.stdin.read()


def _percent_of_a_core(pids: tuple[int, int], during: Call) -> list[float]:
    # Each process's own clock, as clock_getcpuclockid gives it; Python has no call for that.
    clocks = [time.CLOCK_MONOTONIC, *(~pid << 3 | 2 for pid in pids)]
    before = np.array([time.clock_gettime(each) for each in clocks])
    during()
    wall, *used = [time.clock_gettime(each) for each in clocks] - before
    return [float(100 * each / wall) for each in used]


def _on_the_topics(node: OnTheNode, frame: Frame, seconds: float) -> Iterator[Figure]:
    own, camera = node.own, node.camera(frame)
    delays: dict[int, list[float]] = defaultdict(list)  # by stamp

    def hear(result: Result) -> None:
        if _used_the_frame(result):
            delays[stamp_of(result)].append(_age(result))

    sender = own.create_publisher(RegionOfInterest, f'{node.name}/roi', 1)
    camera.stream(SETTLE_SECONDS)
    sender.publish(roi_message(scenes.box_in(frame)))
    ears = [own.create_subscription(Result, f'{node.name}/{kind}', hear, RATE) for kind in ROUND]
    start = time.time_ns() + (SETTLE_SECONDS - 0.5 / RATE) * SECOND
    camera.stream(SETTLE_SECONDS + seconds)
    lasted = max((time.time_ns() - start) / SECOND, seconds)
    time.sleep(SETTLE_SECONDS)
    for ear in ears:
        own.destroy_subscription(ear)
    own.destroy_publisher(sender)

    whole = [max(each) for t, each in delays.items() if t >= start and len(each) == len(ROUND)]
    if not whole:
        raise TriathlonError('the node streamed no round')
    yield Figure('rounds on the topics', len(whole) / lasted, 'Hz', at_least=RATE - 0.5)
    yield Figure('from an image to its last result', median(whole), 'ms')


def interfaces(bench: Bench) -> Iterator[Figure]:
    """Each feature through each interface, at each size, on the demo's table."""
    bench, tasks = replace(bench, turns=max(bench.turns // 3, 1)), (*SHIPPED, 'tugboat')
    python, table = InPython(bench.toolbox(*tasks)), demo_table()
    frames = {name: scenes.resized(table, size) for name, size in SIZES.items()}
    features = {name: _features(python.toolbox, frame) for name, frame in frames.items()}

    def timed_through(calls: Callable[[Request], Contender], size: str, way: str) -> list[Figure]:
        contenders = {name: calls((frames[size], qs)) for name, qs in features[size].items()}
        return [f.under(f'{size}, {way}') for f in milliseconds(bench.medians(contenders, calls=2))]

    for size in frames:
        yield from timed_through(python.calls, size, 'Python')
    for way, is_compressed in (('raw', False), ('compressed', True)):
        with started(bench, *tasks, is_compressed=is_compressed, stream_rate=RATE) as node:
            for size, frame in frames.items():
                yield from timed_through(node.calls, size, f'{way}, perceive')
                yield from timed_through(partial(node.calls, singly=True), size, f'{way}, services')
                yield from (
                    f.under(f'{size}, {way}') for f in _on_the_topics(node, frame, bench.turns)
                )


def _features(toolbox: Toolbox, frame: Frame) -> dict[str, list[Question]]:
    if not (boats := toolbox.detect_objects(frame, 'tugboat').detections):
        raise TriathlonError(f'the boat was not found at {frame.size}')
    box = boats[0].box.clipped(*frame.size)
    return {
        'scene': [Question(kind='scene')],
        'object': [Question(box=box, kind='object')],
        f'{MANY_BOXES} objects': boxes_of(frame, MANY_BOXES),
        'a fitted pose': [Question('tugboat', box, label='tugboat', kind='pose')],
        'detect': [Question(kind='detect')],
        'tabletop': [Question('tabletop', kind='detect')],
        'the search': [Question('tugboat', kind='detect')],
    }


def tracking(bench: Bench) -> Iterator[Figure]:
    """The rendered sequence plays to and fro."""
    file, shots = scenes.staged(bench.folder, bench.backbone, RATE)
    heard: list[tuple[float, int]] = []

    def hear(result: Detections) -> None:
        if result.detections:
            heard.append((_age(result), len(result.detections)))

    with started(bench, file, stream_rate=120) as node:
        cameras = [node.camera(shot.frame) for shot in shots]
        film = cycle(cameras + cameras[::-1])
        node.own.create_subscription(Detections, f'{node.name}/tracked', hear, RATE)
        for _ in range(FIRST_SEARCH_SECONDS):
            if not heard:
                _play(film, 1)
        heard.clear()
        _play(film, bench.turns)
        if not (results := list(heard)):
            raise TriathlonError(f'the node tracked nothing:\n{node.server.log}')
    yield Figure(f'results a second, of {RATE} frames', len(results) / bench.turns, 'Hz')
    yield Figure('poses in a result', mean(poses for _, poses in results))
    yield Figure('from an image to its result', median(ms for ms, _ in results), 'ms')
    yield Figure(
        'that, for each pose', median(ms / poses for ms, poses in results), 'ms', at_most=10
    )


def _play(film: Iterator[Camera], seconds: int) -> None:
    start = time.monotonic()
    for index, camera in enumerate(islice(film, seconds * RATE), 1):
        camera.shoot()
        time.sleep(max(start + index / RATE - time.monotonic(), 0))


def teaching(bench: Bench) -> Iterator[Figure]:
    """From the request to the reply, of a new frame each time, and with no box."""
    with started(bench) as node, TriathlonClient(node.own, node.name, 60) as client:

        def lessons() -> Iterator[Call]:
            shown = node.calls((demo_table(), [Question(kind='scene')]))
            for label in count():
                next(shown)()  # Once it has answered, the node has the frame.
                yield partial(client.teach, scenes.TASK, str(label))

        yield Figure('a view', bench.medians({'': lessons()}, calls=3)[''], 'ms', at_most=200)


def _used_the_frame(reply: Any) -> bool:
    return reply.modality not in ('', 'hallucinated')


def _age(result: Any) -> float:
    """Milliseconds since its image."""
    return (time.time_ns() - stamp_of(result)) / 1e6
