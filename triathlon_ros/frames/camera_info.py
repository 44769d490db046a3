"""Intrinsics from a CameraInfo message."""

from __future__ import annotations

from dataclasses import replace

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Intrinsics, same_aspect
from triathlon_ros.frames.stamps import Message

# Whether each is OpenCV's fisheye model, and not its usual one.
DISTORTION_MODELS = {
    **dict.fromkeys(('', 'plumb_bob', 'rational_polynomial', 'radtan'), False),
    # As librealsense's own recordings name it.
    **dict.fromkeys(('brown conrady', 'modified brown conrady', 'inverse brown conrady'), False),
    **dict.fromkeys(('equidistant', 'fisheye', 'kannala brandt4'), True),
}


def intrinsics_for(info: Message, size: tuple[int, int], rectified: bool = False) -> Intrinsics:
    """In the pixels of an image of this size, which may be binned or scaled."""
    lens, roi = _lens_of(info, rectified), info.roi
    covered = info.width or size[0], info.height or size[1]
    if roi.width and roi.height:
        covered, cropped = (
            (roi.width, roi.height),
            (roi.width, roi.height) != (info.width, info.height),
        )
        lens = replace(lens, cx=lens.cx - roi.x_offset, cy=lens.cy - roi.y_offset, cropped=cropped)
    if not same_aspect(covered, size):
        raise BadInput(
            f'the CameraInfo is for {covered[0]}x{covered[1]}, and the image is {size[0]}x{size[1]}'
        )
    return lens if covered == size else lens.scaled(size[0] / covered[0], size[1] / covered[1])


def _lens_of(info: Message, rectified: bool) -> Intrinsics:
    # ROS 1 spells the matrices in upper case.
    k, p, d = (info.k, info.p, info.d) if hasattr(info, 'k') else (info.K, info.P, info.D)
    # Some drivers fill in only P, for an image that they have rectified.
    if p[0] and (rectified or not k[0]):
        return Intrinsics.from_matrix([*p[:3], *p[4:7], *p[8:11]])
    lens, model = Intrinsics.from_matrix(k), info.distortion_model.lower()
    if rectified or not any(d):
        return lens
    if model not in DISTORTION_MODELS:
        raise BadInput(f'the distortion model {model[:40]!r} is unknown; use a rectified image')
    fisheye = DISTORTION_MODELS[model]
    return replace(lens, distortion=tuple(d[:4] if fisheye else d), fisheye=fisheye)
