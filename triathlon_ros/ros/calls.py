"""Service calls with deadlines, on a thread of their own, so that any callback may wait for one."""

from __future__ import annotations

import asyncio
import atexit
import itertools
import os
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from rclpy.client import Client
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future as RosFuture

from triathlon_ros.errors import BadInput, Overdue, TriathlonError
from triathlon_ros.ros.conversions import SERVICE_QOS

# How often deadlines are checked.
TICK = 0.05
_numbers = itertools.count()

T = TypeVar('T')
Self = TypeVar('Self', bound='Calls')


class Pending(Future[T]):
    """A `concurrent.futures.Future` that asyncio and the callbacks of `node` can also await."""

    def __init__(self, settled_by: threading.Thread, node: Node) -> None:
        super().__init__()
        self._settled_by, self._node = settled_by, node
        # A request can't be called back, so neither can this be cancelled.
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        self._refuse_deadlock()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_deadlock()
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        if asyncio._get_running_loop():
            return (yield from asyncio.wrap_future(self).__await__())
        executor = self._node.executor
        settled = RosFuture(executor=executor)
        self.add_done_callback(settled.set_result)
        if executor:
            self.add_done_callback(lambda _: executor.wake())
        yield from settled.__await__()
        return self.result()

    def _refuse_deadlock(self) -> None:
        if not self.done() and threading.current_thread() is self._settled_by:
            raise TriathlonError("a future's done-callback can't wait for the client")


@dataclass
class _Call:
    client: Client
    request: Any
    convert: Callable[[Any], Any]
    timeout: float
    started: float
    pending: Pending
    reply: RosFuture | None = None

    def send_if_offered(self) -> None:
        if self.reply is None and self.client.service_is_ready():
            try:
                self.reply = self.client.call_async(self.request)
            except (ValueError, TypeError, SystemError) as error:  # Text that isn't Unicode, say.
                self.reply = RosFuture()
                self.reply.set_exception(BadInput(f"the request can't be sent: {error}"))

    def outcome(self) -> Any:
        if self.reply is None:
            raise Overdue(f'nothing offered {self.client.srv_name} in {self.timeout:g} s')
        if not self.reply.done():
            self.client.remove_pending_request(self.reply)
            raise Overdue(f'{self.client.srv_name} did not reply in {self.timeout:g} s')
        return self.convert(self.reply.result())


class Calls:
    """To the services of the node `target`, which is looked for in the namespace of `node`."""

    def __init__(self, node: Node, target: str = 'triathlon', timeout: float = 5.0) -> None:
        self._owner, self._target, self._timeout = node, target, timeout
        self._calls, self._clients = list[_Call](), dict[str, Client]()
        self._lock, self._closed = threading.Lock(), False
        self._node = Node(
            f'_triathlon_client_{os.getpid()}_{next(_numbers)}',
            context=node.context,
            use_global_arguments=False,
            start_parameter_services=False,
        )
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(self._node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()
        # A thread that is still inside rclpy when Python ends would abort the process.
        atexit.register(self._stop)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self._stop)
        self._stop()
        self._executor.shutdown()
        self._node.destroy_node()

    def send(
        self,
        service: Any,
        name: str,
        request: Any,
        convert: Callable[[Any], T],
        timeout: float | None = None,
    ) -> Pending[T]:
        """It gives what `convert` makes of the reply. The service may appear within the time."""
        pending = Pending[T](self._thread, self._owner)
        seconds = self._timeout if timeout is None else timeout
        with self._lock:
            if self._closed:
                raise TriathlonError('the client is closed')
            call = _Call(
                self._client(service, name), request, convert, seconds, time.monotonic(), pending
            )
            self._calls.append(call)
            call.send_if_offered()
        return pending

    def settled(self, result: T) -> Pending[T]:
        pending = Pending[T](self._thread, self._owner)
        pending.set_result(result)
        return pending

    def _client(self, service: Any, name: str) -> Client:
        if name not in self._clients:
            path = self._owner.resolve_service_name(f'{self._target}/{name}')
            self._clients[name] = self._node.create_client(service, path, qos_profile=SERVICE_QOS)
        return self._clients[name]

    def _stop(self) -> None:
        self._closed = True
        self._thread.join()

    def _spin(self) -> None:
        try:
            with suppress(ExternalShutdownException):
                while not self._closed and self._node.context.ok():
                    self._executor.spin_once(TICK)
                    for call in [*self._calls]:
                        self._advance(call)
        finally:
            with self._lock:
                self._closed = True
            for call in self._calls:
                call.pending.set_exception(TriathlonError('the client was closed'))

    def _advance(self, call: _Call) -> None:
        with self._lock:
            call.send_if_offered()
        is_answered = call.reply is not None and call.reply.done()
        if not is_answered and time.monotonic() < call.started + call.timeout:
            return
        self._calls.remove(call)
        try:
            call.pending.set_result(call.outcome())
        except TriathlonError as error:
            call.pending.set_exception(error)
