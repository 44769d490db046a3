"""Frames with the node's answers drawn on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tools.demo.asking import Exchange
from tools.demo.story import TEACH, Ending
from tools.demo.table import portrait
from triathlon_ros.drawing import draw_answer, draw_box
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.task import Task

WIDTH, HEIGHT, LINE, MAX_LINES, COLUMNS = 480, 360, 22, 7, 3
HEADING, MARGIN, PAPER = 60, 16, '#15181c'
STEPS = 'A mesh goes in', 'The robot finds it, with no box', 'A behaviour tree gets its pose'
INK = {True: '#6ee787', False: '#ff8a80', None: '#ffe082'}  # right, wrong, neither


def tile(
    title: str, frame: Frame, exchanges: Sequence[Exchange], tasks: Mapping[str, Task]
) -> Image.Image:
    color = frame.color
    photo = ImageOps.contain(Image.fromarray(color), (WIDTH - 4, HEIGHT))
    scale = photo.width / color.shape[1]
    canvas = Image.new('RGB', (WIDTH, HEIGHT + LINE * MAX_LINES + 12), PAPER)
    canvas.paste(photo)
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(15)
    draw.text((6, HEIGHT + 4), title, 'white', font)
    for number, exchange in enumerate(exchanges, 1):
        ink, question = INK[exchange.is_right], exchange.question
        caption = f'{number}  {question.task or question.kind}: {exchange.caption()}'
        draw.text((6, HEIGHT + 4 + LINE * number), caption, ink, font)
        box = (question.box or Box(0, 0, *color.shape[1::-1])).scaled(scale, scale)
        draw_answer(draw, exchange.outcome, box, scale, frame.intrinsics, tasks)
        if question.box is None:
            continue
        draw_box(draw, box, ink)
        taken = sum(earlier.question.box == question.box for earlier in exchanges[: number - 1])
        corner = box.x + 4 + 14 * taken, box.y + 2
        draw.text(corner, str(number), ink, font, stroke_width=2, stroke_fill='black')
    return canvas


def story(ending: Ending, tasks: Mapping[str, Task]) -> Image.Image:
    """Its three steps, from left to right."""
    photo, frame = Image.fromarray(ending.frame.color), ending.frame
    things, boat = (exchange.outcome for exchange in ending.exchanges)
    if isinstance(things, Answer) and isinstance(boat, Answer):
        # As in the tree, what lies inside the boat is no other thing.
        own = [found.extent for found in boat.detections or () if found.extent]
        others = [
            each
            for each in things.detections or ()
            if not any(each.extent and extent.holds(each.extent.center) for extent in own)
        ]
        things = replace(things, detections=tuple(others))
    for outcome in (things, boat):
        draw_answer(ImageDraw.Draw(photo), outcome, frame.whole, 1, frame.intrinsics, tasks)

    canvas = Image.new('RGB', (WIDTH * COLUMNS, photo.height + HEADING + MARGIN), PAPER)
    side = (canvas.width - photo.width) // 2
    mesh = portrait(2 * side - 4 * MARGIN)
    assert mesh.depth is not None
    cutout = Image.fromarray(np.dstack([mesh.color, np.uint8(255) * (mesh.depth > 0)])).reduce(2)
    canvas.paste(cutout, (MARGIN, HEADING), cutout)
    canvas.paste(photo, (side, HEADING))

    draw, large, small = ImageDraw.Draw(canvas), *map(ImageFont.load_default, (24, 18))
    lefts = MARGIN, side, side + photo.width + MARGIN
    for number, (left, step) in enumerate(zip(lefts, STEPS, strict=True), 1):
        draw.text((left, MARGIN), f'{number}  {step}', 'white', large)
    command = f'triathlon {TEACH}'.replace(' --kind', '\n    --kind')
    draw.text((lefts[0], HEADING + cutout.height + MARGIN), command, INK[None], small, spacing=8)
    tree = ending.tree.replace(' -- ', '\n' + ' ' * 12)
    draw.text((lefts[2], HEADING + 3 * MARGIN), tree, INK[True], small, spacing=14)
    draw.text(
        (lefts[2], HEADING + cutout.height + MARGIN), ending.truth, 'silver', small, spacing=8
    )
    return canvas


def sheet(above: Sequence[Image.Image], tiles: Sequence[Image.Image]) -> Image.Image:
    """The tiles in rows, below pictures that are a row wide."""
    rows = [*([each] for each in above)]
    rows += [[*tiles[start : start + COLUMNS]] for start in range(0, len(tiles), COLUMNS)]
    size = sum(each.width for each in rows[0]), sum(row[0].height for row in rows)
    canvas, top = Image.new('RGB', size, PAPER), 0
    for row in rows:
        for column, each in enumerate(row):
            canvas.paste(each, (WIDTH * column, top))
        top += row[0].height
    return canvas
