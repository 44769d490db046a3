"""Intrinsics from a CameraInfo message."""

from __future__ import annotations

from dataclasses import replace

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Intrinsics, same_aspect
from triathlon_ros.frames.stamps import Message


def intrinsics_for(info: Message, size: tuple[int, int], rectified: bool = False) -> Intrinsics:
    """In the pixels of an image of this size, which may be binned or scaled."""
    # ROS 1 spells the matrices in upper case.
    k, p = (info.k, info.p) if hasattr(info, 'k') else (info.K, info.P)
    intrinsics = Intrinsics.from_matrix([*p[:3], *p[4:7], *p[8:11]] if rectified and p[0] else k)
    covered, roi = (info.width or size[0], info.height or size[1]), info.roi
    if roi.width and roi.height:
        covered = roi.width, roi.height
        intrinsics = replace(
            intrinsics, cx=intrinsics.cx - roi.x_offset, cy=intrinsics.cy - roi.y_offset
        )
    if not same_aspect(covered, size):
        raise BadInput(
            f'the CameraInfo is for {covered[0]}x{covered[1]}, and the image is {size[0]}x{size[1]}'
        )
    if covered == size:
        return intrinsics
    return intrinsics.scaled(size[0] / covered[0], size[1] / covered[1])
