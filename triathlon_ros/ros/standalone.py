"""A node with its own context, for the tools that talk to a running system."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import rclpy
from rclpy.context import Context
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions


@contextmanager
def standalone_node(name: str, namespace: str = '') -> Iterator[Node]:
    """A thread runs its callbacks."""
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node(name, context=context, namespace=namespace, start_parameter_services=False)
    executor, stop = SingleThreadedExecutor(context=context), threading.Event()
    executor.add_node(node)

    def run() -> None:
        while not stop.is_set():
            # Another thread may destroy a subscription while this one is about to wait for it.
            with suppress(InvalidHandle):
                executor.spin_once(0.2)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield node
    finally:
        stop.set()
        thread.join()
        executor.shutdown()
        node.destroy_node()
        context.shutdown()
