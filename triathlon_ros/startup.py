"""Start and end a program, or say what its Python lacks. It imports only the standard library."""

from __future__ import annotations

import importlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

# ROS and JetPack's torch are built for the system's NumPy: version 1 up to Ubuntu 24.04.
SYSTEM_NUMPY = 'numpy<2; python_version<"3.13"'
VENV = '~/triathlon_venv'
ROS_MODULES = ('rcl', 'ament_', 'rosidl_', 'triathlon_ros.msg', 'triathlon_ros.srv')
# Seconds after a signal. The process then ends as in a crash, which no file is damaged by.
EXIT_TIMEOUT = 1.4


def run(module: str) -> int:
    """The exit code of the module's `main`."""
    try:
        return importlib.import_module(module).main() or 0
    except ImportError as error:
        print(import_remedy(error), file=sys.stderr)
        return 1


def import_remedy(error: ImportError) -> str:
    cause = (
        f'{sys.executable} lacks what triathlon_ros needs ({str(error).strip().splitlines()[0]}).'
    )
    name = error.name or ''
    if name.startswith(ROS_MODULES) or name.endswith(('_msgs', '_interfaces')):
        return f"{cause} Source your workspace's install/setup.bash, and use the Python of its ROS."
    return f'{cause} {_install_advice()}'


def onnxruntime_fault() -> str:
    """Empty if it imports. In a process of its own, since a faulty build aborts its importer."""
    trial = subprocess.run(
        [sys.executable, '-c', 'import onnxruntime'], capture_output=True, errors='replace'
    )
    if trial.returncode == 0:
        return ''
    if trial.returncode > 0:
        said = trial.stderr.strip().rpartition('\n')[2]
        return f'{sys.executable} cannot import onnxruntime ({said}). {_install_advice()}'
    return (
        f'importing onnxruntime ends Python ({signal.strsignal(-trial.returncode)}), as 1.19 to '
        '1.26 do on a Jetson that has cores offline. Our requirements name a version that works. '
        f'{_install_advice()}'
    )


def _install_advice() -> str:
    install = shlex.join(['-m', 'pip', 'install', '-r', _requirements(), SYSTEM_NUMPY])
    if sys.prefix != sys.base_prefix:
        return f'Run: {shlex.quote(sys.executable)} {install}'
    return (
        'Activate the virtual environment that has it, or make one: '
        f'{shlex.quote(sys.executable)} -m venv --system-site-packages {VENV} '
        f'&& source {VENV}/bin/activate && python3 {install}'
    )


def _requirements() -> str:
    installed = (each / 'share/triathlon_ros/requirements.txt' for each in Path(__file__).parents)
    return str(next(filter(Path.exists, installed), 'src/triathlon_ros/requirements.txt'))


def until_signal(step: Callable[[], None]) -> None:
    """Repeat `step` until SIGINT or SIGTERM. The program then ends soon, cleanly or not."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    # Python writes to this even while the main thread is held up in a library.
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender)
    threading.Thread(target=_exit_after_signal, args=(receiver,), daemon=True).start()
    while not signals:
        step()
    # A second signal, as `ros2 launch` sends, must not kill the process while Python exits.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _exit_after_signal(receiver: int) -> None:
    os.read(receiver, 1)
    time.sleep(EXIT_TIMEOUT)
    os._exit(0)
