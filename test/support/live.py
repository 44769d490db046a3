"""A real node in another process, and what a test needs to feed and question it."""

import itertools
import os
import queue
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState

from tools.harness.caller import Caller
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player, from_bag
from triathlon_ros.ros.conversions import status_name, time_from

_numbers = itertools.count()


def unique_namespace():
    return f'/test_{os.getpid()}_{next(_numbers)}'


def now(frame):
    return replace(frame, stamp=time.time_ns())


def as_ros(messages):
    return {name: from_bag(message) for name, message in messages.items()}


def eventually(attempt, holds=bool, timeout=20):
    deadline = time.monotonic() + timeout
    while not holds(result := attempt()):
        assert time.monotonic() < deadline, f'still {result}'
        time.sleep(0.05)
    return result


@contextmanager
def streaming(player, messages, period=0.05):
    """Publishes what `messages()` gives, again and again."""
    stop = threading.Event()

    def run():
        while not stop.is_set():
            player.publish(as_ros(messages()))
            stop.wait(period)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def listening(robot, topic, kind):
    heard = queue.Queue()
    name = f'{robot.namespace}/triathlon/{topic}'
    subscription = robot.node.create_subscription(kind, name, heard.put, 10)
    yield lambda: heard.get(timeout=20)
    robot.node.destroy_subscription(subscription)


class Robot(Caller):
    def __init__(self, node, namespace=None, remap=None, **parameters):
        self.node, self.namespace = node, namespace or unique_namespace()
        super().__init__(node, f'{self.namespace}/triathlon')
        self.server = NodeProcess(self.namespace, remap, device='cpu', **parameters)
        if parameters.get('autostart', True):
            self.server.wait_for()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        assert self.server.stop() == 0, self.server.log

    def player(self, **options):
        return Player(self.node, self.namespace, **options)

    def transition(self, label):
        return self.call(ChangeState, 'change_state', transition=Transition(label=label)).success

    def forget_camera(self):
        assert self.transition('deactivate') and self.transition('activate')

    def until(self, status, kind='scene', **fields):
        return eventually(lambda: self.ask(kind, **fields), lambda r: status_name(r) == status)

    def show(self, player, messages, kind='scene', **fields):
        """Publishes one moment, and asks about exactly that."""
        player.publish(as_ros(messages))
        stamp, shown = messages['color/image'].header.stamp, time.monotonic()
        reply = self.ask(kind, not_before=time_from(stamp.sec * 10**9 + stamp.nanosec), **fields)
        # Any sooner, and the next colour image could rightly pair with this depth.
        time.sleep(max(shown + 0.03 - time.monotonic(), 0))
        return reply
