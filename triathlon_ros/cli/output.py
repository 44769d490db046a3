"""Results as text or JSON."""

from __future__ import annotations

import json
import math
import textwrap
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import yaml

from triathlon_ros.tasks.answer import Answer, Detection, Pose, remarks_on, status_of


def print_facts(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
    else:
        plain = json.loads(json.dumps(facts))
        print(
            yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True),
            end='',
        )


def answer_facts(outcome: Answer | Exception) -> dict[str, Any]:
    """The fields of the services' replies."""
    status, message = status_of(outcome)
    facts: dict[str, Any] = {'status': status, 'message': message}
    if isinstance(outcome, Answer):
        facts['modality'] = outcome.modality
        if outcome.detections is not None:
            facts['support'] = outcome.support and asdict(outcome.support)
            return facts | {'detections': list(map(_detection_facts, outcome.detections))}
        facts['hypotheses'] = [asdict(hypothesis) for hypothesis in outcome.hypotheses]
        facts |= _pose_facts(outcome.pose) if outcome.pose else {}
    return facts


def _pose_facts(pose: Pose) -> dict[str, Any]:
    # JSON has no infinity.
    error = pose.position_error if math.isfinite(pose.position_error) else None
    return asdict(pose) | {'position_error': error}


def _detection_facts(detection: Detection) -> dict[str, Any]:
    facts = asdict(replace(detection, follow_up=None, mask=None, points=None))
    del facts['follow_up'], facts['mask'], facts['points']
    if detection.mask is not None:
        facts['mask'] = _run_lengths(detection.mask)
    if not detection.id:
        del facts['id']
    return facts | ({'follow_up': answer_facts(detection.follow_up)} if detection.follow_up else {})


def _run_lengths(mask: np.ndarray) -> dict[str, list[int]]:
    """COCO's uncompressed RLE: column by column, beginning with a run of zeros."""
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {'size': [*mask.shape], 'counts': np.diff([0, *changes, mask.size]).tolist()}


def _detection_text(detection: Detection) -> str:
    text = f'{detection.score:6.1%}  {detection.label}  {detection.box}'
    if detection.position:
        text += ', position (m): {:.3f} {:.3f} {:.3f}'.format(*detection.position)
    if detection.extent:
        text += ', size (m): {:.3f} {:.3f} {:.3f}'.format(*detection.extent.size)
    if detection.visible is not None:
        text += f', visible: {detection.visible:.0%}'
    if detection.mask is not None:
        text += f', mask: {np.count_nonzero(detection.mask)} pixels'
    if detection.outline:
        text += '\n        outline: ' + ' '.join(f'{x},{y}' for x, y in detection.outline)
    if (outcome := detection.follow_up) is not None:
        said = answer_text(outcome) if isinstance(outcome, Answer) else str(outcome)
        text += '\n' + textwrap.indent(said, ' ' * 8)
    return text


def answer_text(answer: Answer) -> str:
    lines = [*remarks_on(answer)]
    if not answer.recognized:
        lines[0] = f'UNRECOGNIZED: {answer.refusal}'
    lines += [f'{hypothesis.score:6.1%}  {hypothesis.label}' for hypothesis in answer.hypotheses]
    lines += map(_detection_text, answer.detections or ())
    if plane := answer.support:
        lines.append(
            'support (m): {:.3f} {:.3f} {:.3f}'.format(*plane.point)
            + ', normal: {:.3f} {:.3f} {:.3f}'.format(*plane.normal)
        )
    if answer.pose and answer.recognized:
        lines.append(
            'orientation (x y z w): {:.4f} {:.4f} {:.4f} {:.4f}'.format(*answer.pose.orientation)
            + f', within {math.degrees(answer.pose.orientation_error):.0f} degrees'
        )
        if answer.pose.origin:
            lines.append(
                'origin (m): {:.4f} {:.4f} {:.4f}'.format(*answer.pose.origin)
                + f', within {1000 * answer.pose.position_error:.1f} mm; fit {answer.pose.fit:.0%}'
            )
        if answer.pose.position:
            lines.append('position (m): {:.3f} {:.3f} {:.3f}'.format(*answer.pose.position))
    return '\n'.join(lines)
