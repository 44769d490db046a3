"""Teach one task and forget its oldest label, again and again, and check what the node knows."""

from __future__ import annotations

import itertools
import threading
from collections import Counter

from tools.harness.caller import Caller
from tools.soak.findings import Findings
from tools.soak.planner import BOX
from triathlon_ros.ros.conversions import roi_message, status_name
from triathlon_ros.srv import Forget, ListTasks, LoadTask, Teach, UnloadTask

NAME = 'taught'
LABELS, TRIES_A_LABEL, RELOAD_EVERY = 4, 3, 7
CAMERA_FAULTS = ('NO_FRAME', 'STALE_FRAME', 'BAD_FRAME')


class Tutor:
    def __init__(self, period: float, findings: Findings) -> None:
        self._period, self._findings = period, findings
        self._views: Counter[str] = Counter()

    def run(self, caller: Caller, stop: threading.Event) -> None:
        for number in itertools.count(1):
            if stop.wait(self._period):
                return
            self._teach(caller, f'thing {number // TRIES_A_LABEL}')
            if len(self._views) > LABELS:
                self._forget_oldest(caller)
            if self._views and number % RELOAD_EVERY == 0:
                self._reload(caller)
            if self._views:
                self._ask(caller)
            self.check_list(caller)

    def check_list(self, caller: Caller) -> None:
        listed = {
            label: count
            for task in caller.call(ListTasks, 'list_tasks').tasks
            for label, count in zip(task.taught_labels, task.taught_views, strict=True)
        }
        self._check_views(listed != self._views, f'lists {listed}')

    def _teach(self, caller: Caller, label: str) -> None:
        reply = caller.call(Teach, 'teach', task=NAME, label=label, roi=roi_message(BOX))
        if status_name(reply) == 'OK':
            self._views[label] += 1
            self._findings.count('views taught')
        is_expected = status_name(reply) in ('OK', *CAMERA_FAULTS)
        self._findings.check('unexpected status', not is_expected, reply.status)

    def _forget_oldest(self, caller: Caller) -> None:
        oldest = next(iter(self._views))
        views = caller.call(Forget, 'forget', task=NAME, label=oldest).views
        self._check_views(views != self._views.pop(oldest), f'forgot {views} of {oldest}')
        self._findings.count('labels forgotten')

    def _reload(self, caller: Caller) -> None:
        for service, name in ((UnloadTask, 'unload_task'), (LoadTask, 'load_task')):
            reply = caller.call(service, name, task=NAME)
            self._findings.check('unexpected status', status_name(reply) != 'OK', reply.status)
        self._findings.count('reloads of what was taught')

    def _ask(self, caller: Caller) -> None:
        reply = caller.ask('object', task=NAME, roi=roi_message(BOX))
        if status_name(reply) not in CAMERA_FAULTS:
            labels = {each.label for each in reply.hypotheses}
            self._check_views(not (labels and labels <= self._views.keys()), f'answers {labels}')

    def _check_views(self, differ: bool, claim: str) -> None:
        detail = f'the node has {dict(self._views)}, and {claim}'
        self._findings.check('taught views lost or kept too long', differ, detail)
