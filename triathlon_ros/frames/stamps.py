"""Times in nanoseconds. Messages are read by field name, so rclpy's and a bag's both do."""

from __future__ import annotations

from typing import Any

Message = Any
SECOND = 10**9


def stamp_of(message: Message) -> int:
    return nanoseconds(message.header.stamp)


def nanoseconds(time: Message) -> int:
    return time.sec * SECOND + time.nanosec
