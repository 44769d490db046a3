"""The answers drawn on their frames, in one HTML file."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape

from PIL import Image, ImageDraw, ImageFont

from triathlon_ros import Answer
from triathlon_ros.drawing import draw_answer, draw_box

from .trials import Trial

WIDTH = 640
INKS = {'missed': '#ffd60a', 'unjudged': '#7fd8ff', 'right': '#30d158', 'wrong': '#ff3b30'}
STYLE = """
body { font-family: sans-serif; background: #1c1c1e; color: #eee }
pre { overflow-x: auto }
figure { display: inline-block; vertical-align: top; width: 480px; margin: 4px; font-size: small }
img { width: 100% }
summary { cursor: pointer; padding: 4px }
"""


def picture(trial: Trial) -> Image.Image:
    frame = trial.frame
    scale = WIDTH / frame.size[0]
    image = Image.fromarray(frame.color).resize((WIDTH, round(scale * frame.size[1])))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    if isinstance(outlined := trial.answers.get('outlines'), Answer):
        for outline in filter(None, (each.outline for each in outlined.detections or ())):
            draw.polygon([(scale * x, scale * y) for x, y in outline], outline='white')
    # Wrong answers are drawn last, so that nothing hides them.
    for verdict, box, given in sorted(trial.marks, key=lambda mark: [*INKS].index(mark[0])):
        box, ink = box.scaled(scale, scale), INKS[verdict]
        if isinstance(given, Answer):
            draw_answer(draw, given, box, scale, frame.intrinsics, trial.toolbox.tasks)
        draw_box(draw, box, ink)
        if given:
            best = given.hypotheses[0] if isinstance(given, Answer) else given
            text = f'{best.label} {best.score:.0%}'
            draw.text((box.x + 3, box.y + 2), text, ink, font, stroke_width=2, stroke_fill='black')
    return image


def figure(trial: Trial) -> str:
    picture(trial).save(jpeg := io.BytesIO(), 'JPEG', quality=70)
    counts = ', '.join(f'{count} {verdict}' for verdict, count in sorted((+trial.counts).items()))
    refusals = (a.refusal if isinstance(a, Answer) else str(a) for a in trial.answers.values())
    lines = [f'{trial.shot.name}: {counts}', *list(dict.fromkeys(filter(None, refusals)))[:3]]
    return (
        f'<figure><img src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
        f'<figcaption>{"<br>".join(map(escape, lines))}</figcaption></figure>'
    )


def page(table: str, figures: Mapping[str, Sequence[str]]) -> str:
    legend = ', '.join(f'<b style="color: {ink}">{verdict}</b>' for verdict, ink in INKS.items())
    sections = ''.join(
        f'<details><summary>{escape(title)}</summary>{"".join(each)}</details>\n'
        for title, each in figures.items()
    )
    return (
        f'<!doctype html><meta charset="utf-8"><title>Field report</title><style>{STYLE}</style>'
        f'<h1>Field report</h1><pre>{escape(table)}</pre><p>Boxes are {legend}.</p>\n{sections}'
    )
