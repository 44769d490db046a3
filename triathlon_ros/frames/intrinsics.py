"""Intrinsics: read from a CameraInfo, checked against an image, and used to project."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box, Intrinsics, Message, same_aspect
from triathlon_ros.frames.transforms import about_axis

# Degrees from the optical axis to the furthest corner: of a whole image, and of a part of one.
MAX_ANGLE, MAX_ANGLE_IN_A_CROP = 75, 50
MIN_FIELD_OF_VIEW = 1
MAX_PIXEL_ASPECT = 2
# Real lenses bend rays towards the middle, or hardly away from it.
MIN_STRETCH = 0.75
# A whole image has its optical centre within this share of its sides from its middle.
MAX_CENTER_OFFSET = 0.15
SENSOR_SHAPES = ((4, 3), (5, 4), (16, 9), (16, 10), (3, 2))
MIN_SENSOR_SIDE = 160
MAX_VIEW_OF_A_CROP = 0.8  # its side, in focal lengths
# Whether each is OpenCV's fisheye model, and not its usual one.
DISTORTION_MODELS = {
    **dict.fromkeys(('', 'plumb_bob', 'rational_polynomial', 'radtan'), False),
    # As librealsense's own recordings name it.
    **dict.fromkeys(('brown conrady', 'modified brown conrady', 'inverse brown conrady'), False),
    **dict.fromkeys(('equidistant', 'fisheye', 'kannala brandt4'), True),
}
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
# OpenCV 5 has merged the two.
_undistort: Any = getattr(cv2, 'undistortPointsIter', cv2.undistortPoints)


def intrinsics_for(info: Message, size: tuple[int, int], rectified: bool = False) -> Intrinsics:
    """In the pixels of an image of this size, which may be binned or scaled."""
    intrinsics, roi = _as_calibrated(info, rectified), info.roi
    covered = info.width or size[0], info.height or size[1]
    if roi.width and roi.height:
        covered = roi.width, roi.height
        cx, cy = intrinsics.cx - roi.x_offset, intrinsics.cy - roi.y_offset
        intrinsics = replace(intrinsics, cx=cx, cy=cy, cropped=covered != (info.width, info.height))
    if not same_aspect(covered, size):
        raise BadInput(
            f'the CameraInfo is for {covered[0]}x{covered[1]}, and the image is {size[0]}x{size[1]}'
        )
    if covered == size:
        return intrinsics
    return intrinsics.scaled(size[0] / covered[0], size[1] / covered[1])


def _as_calibrated(info: Message, rectified: bool) -> Intrinsics:
    # ROS 1 spells the matrices in upper case.
    k, p, d = (info.k, info.p, info.d) if hasattr(info, 'k') else (info.K, info.P, info.D)
    # Some drivers fill in only P, for an image that they have rectified.
    if p[0] and (rectified or not k[0]):
        return Intrinsics.from_matrix([*p[:3], *p[4:7], *p[8:11]])
    intrinsics, model = Intrinsics.from_matrix(k), info.distortion_model.lower()
    if rectified or not any(d):
        return intrinsics
    if model not in DISTORTION_MODELS:
        raise BadInput(f'the distortion model {model[:40]!r} is unknown; use a rectified image')
    fisheye = DISTORTION_MODELS[model]
    return replace(intrinsics, distortion=tuple(d[:4] if fisheye else d), fisheye=fisheye)


def intrinsics_fault(intrinsics: Intrinsics, size: tuple[int, int]) -> str:
    """Why no camera has these intrinsics at this size; empty if one may."""
    focal = np.array([intrinsics.fx, intrinsics.fy])
    center = np.array([intrinsics.cx, intrinsics.cy]) + 0.5
    furthest_corner = np.maximum(abs(center), abs(size - center))
    angle = math.degrees(math.atan(math.hypot(*furthest_corner / focal)))
    is_centered = np.abs(center / size - 0.5).max() <= MAX_CENTER_OFFSET
    # Those of another resolution have their centre in the middle of another sensor's shape.
    fits_a_sensor = (
        min(center) > 0 and 1.15 < max(center) / min(center) < 1.9 and max(center / focal) > 0.35
    )
    is_narrow = max(size / focal) < MAX_VIEW_OF_A_CROP and not fits_a_sensor
    looks_cropped = (is_narrow or not looks_uncropped(size)) and angle <= MAX_ANGLE_IN_A_CROP
    # A transposed K has its centre at zero.
    if not (
        is_centered or intrinsics.cropped or (looks_cropped and (intrinsics.cx or intrinsics.cy))
    ):
        cause = (
            'their centre is far from its middle, as if for another resolution or an unmarked crop'
        )
    elif angle > MAX_ANGLE or math.degrees(max(size / focal)) < MIN_FIELD_OF_VIEW:
        cause = 'no lens has that field of view; the focal length must be in pixels'
    elif focal.max() > MAX_PIXEL_ASPECT * focal.min():
        cause = 'the two focal lengths are too far apart'
    elif intrinsics.distortion and not _is_invertible(intrinsics, size):
        cause = 'no lens has that distortion'
    else:
        return ''
    values = ', '.join(f'{name} {getattr(intrinsics, name):g}' for name in ('fx', 'fy', 'cx', 'cy'))
    return (
        f'the intrinsics ({values}) '
        f"can't be those of this {size[0]}x{size[1]} image: {cause}; calibrate the camera"
    )


def looks_uncropped(size: tuple[int, int]) -> bool:
    shape = max(size), min(size)
    return shape[0] >= MIN_SENSOR_SIDE and any(same_aspect(shape, s) for s in SENSOR_SHAPES)


@lru_cache(4)
def _is_invertible(intrinsics: Intrinsics, size: tuple[int, int]) -> bool:
    """Short of the very corners, where a true calibration may fail too."""
    pixels = np.linspace((0.15, 0.15), (0.85, 0.85), 8) * size
    directions = np.insert(undistorted(intrinsics, pixels), 2, 1, axis=1)
    again = project(intrinsics, directions)
    straight = undistorted(replace(intrinsics, distortion=(), fisheye=False), pixels)
    is_mild = np.linalg.norm(directions[:, :2]) > MIN_STRETCH * np.linalg.norm(straight)
    return bool(is_mild and np.abs(again - pixels).max() < 2)


def ray(intrinsics: Intrinsics, u: float, v: float) -> np.ndarray:
    """The point at depth 1 that pixel (u, v) sees."""
    return np.append(undistorted(intrinsics, np.array([[u, v]], float))[0], 1.0)


def project(intrinsics: Intrinsics, points: np.ndarray) -> np.ndarray:
    """The pixels that see these points (N x 3), which lie in front of the camera."""
    if not (intrinsics.distortion and len(points)):
        focal, center = (intrinsics.fx, intrinsics.fy), (intrinsics.cx, intrinsics.cy)
        return points[:, :2] / points[:, 2:] * focal + center
    model = cv2.fisheye.projectPoints if intrinsics.fisheye else cv2.projectPoints
    zero, distortion = np.zeros(3), np.array(intrinsics.distortion)
    pixels, _ = model(points[:, None].astype(float), zero, zero, intrinsics.matrix(), distortion)
    return pixels[:, 0]


def source_pixels(
    intrinsics: Intrinsics, to_camera: np.ndarray, other: Intrinsics, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """For `cv2.remap`: where this camera sees each pixel of a rotated one without distortion."""
    maps = (
        cv2.fisheye.initUndistortRectifyMap if intrinsics.fisheye else cv2.initUndistortRectifyMap
    )
    distortion = np.array(intrinsics.distortion or (0.0,) * 4)
    return maps(intrinsics.matrix(), distortion, to_camera.T, other.matrix(), size, cv2.CV_32FC1)


def ray_to_camera(box: Box, intrinsics: Intrinsics) -> np.ndarray:
    """The shortest rotation from the optical axis to the ray through the box's centre.

    A crop shows an object as a camera looking along that ray would, so networks learn rotations
    in the ray's frame, and this takes them to the camera's.
    """
    x, y, _ = ray(intrinsics, *box.center)
    offset = math.hypot(x, y)
    return about_axis((-y, x, 0.0), math.atan(offset)) if offset > 1e-12 else np.eye(3)


def box_metres(box: Box, intrinsics: Intrinsics, distance: float) -> float:
    """Its longer side, at this distance."""
    return distance * max(box.width / intrinsics.fx, box.height / intrinsics.fy)


@lru_cache(4)
def rays(intrinsics: Intrinsics, size: tuple[int, int]) -> np.ndarray:
    """The x and y of every pixel's `ray`: height x width x 2."""
    pixels = np.dstack(np.meshgrid(np.arange(size[0]), np.arange(size[1]))).astype(float)
    return undistorted(intrinsics, pixels.reshape(-1, 2)).reshape(pixels.shape).astype(np.float32)


def undistorted(intrinsics: Intrinsics, pixels: np.ndarray) -> np.ndarray:
    if not intrinsics.distortion:
        return (pixels - (intrinsics.cx, intrinsics.cy)) / (intrinsics.fx, intrinsics.fy)
    given = pixels[:, None], intrinsics.matrix(), np.array(intrinsics.distortion)
    if intrinsics.fisheye:
        return cv2.fisheye.undistortPoints(*given)[:, 0]
    # The default five iterations leave a wide lens's corners several pixels off.
    return _undistort(*given, R=np.eye(3), P=np.eye(3), criteria=_CRITERIA)[:, 0]
