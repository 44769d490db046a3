"""Start `triathlon_node`, and stop it again."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ament_index_python import get_package_prefix

from triathlon_ros.errors import TriathlonError

START_TIMEOUT = 180.0


class NodeProcess:
    def __init__(
        self, namespace: str, remap: Mapping[str, str] | None = None, **parameters: Any
    ) -> None:
        executable = Path(get_package_prefix('triathlon_ros')) / 'lib/triathlon_ros/triathlon_node'
        command = [sys.executable, str(executable), '--ros-args', '-r', f'__ns:={namespace}']
        for name, topic in (remap or {}).items():
            command += ['-r', f'{name}:={topic}']
        # The user's own would change the answers, and must never be written to.
        self._taught = TemporaryDirectory(prefix='triathlon_taught_')
        for name, value in {'teach_folder': self._taught.name, **parameters}.items():
            command += ['-p', f'{name}:={json.dumps(value, default=os.fspath)}']
        self.namespace = namespace
        self._lines: list[str] = []
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> NodeProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return ''.join(self._lines)

    def wait_for(self, text: str = 'ready:', timeout: float = START_TIMEOUT) -> None:
        deadline = time.monotonic() + timeout
        while self._reader.is_alive() and time.monotonic() < deadline and text not in self.log:
            time.sleep(0.02)
        if text not in self.log:
            raise TriathlonError(f'the node never logged {text!r}:\n{self.log}')

    def memory(self) -> float:
        """Resident megabytes, less libraries' code, which the kernel pages out as it likes."""
        status = Path(f'/proc/{self.process.pid}/status').read_text()
        return int(re.findall(r'RssAnon:\s*(\d+)', status)[0]) / 1024

    def wait(self, timeout: float = START_TIMEOUT) -> int:
        try:
            self.process.wait(timeout)
        finally:
            self.process.kill()
            self._reader.join()
            self._taught.cleanup()
        return self.process.wait()

    def stop(self, how: signal.Signals = signal.SIGINT) -> int:
        self.process.send_signal(how)
        return self.wait(30)

    def _read(self) -> None:
        if self.process.stdout:
            with self.process.stdout as output:
                for line in output:
                    self._lines.append(line)
