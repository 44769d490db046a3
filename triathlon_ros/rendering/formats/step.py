"""STEP, which Open CASCADE turns into triangles."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import trimesh

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats import gltf
from triathlon_ros.rendering.formats.source import Source, text_of

# In a process of its own, since a damaged file can crash it, and it only prints what it skips.
# The tolerances are in millimetres and radians. Threads could change the order of the faces.
CONVERT = """
import sys, cascadio
glb = cascadio.load(sys.stdin.buffer.read(), tol_linear=0.05, tol_angular=0.25, use_parallel=False)
with open(sys.argv[1], 'wb') as file:
    file.write(glb)
"""
SKIPPED = (b'Unresolved Reference', b'Undefined Parsing')


def read(source: Source) -> Iterator[trimesh.Trimesh]:
    data = text_of(source.path.read_bytes()).encode(errors='replace')
    if b'END-ISO-10303-21' not in data:
        raise source.cut_short('it does not end in "END-ISO-10303-21"')
    with TemporaryDirectory() as folder:
        file = Path(folder, 'converted.glb')
        done = subprocess.run(
            [sys.executable, '-c', CONVERT, file], input=data, capture_output=True
        )
        if done.returncode > 0:
            cause = done.stderr.decode(errors='replace').strip().rpartition('\n')[2]
            raise BadData(f"{source.path} can't be converted to a mesh: {cause}")
        is_whole = not (done.returncode or any(each in done.stdout for each in SKIPPED))
        if not (is_whole and (glb := file.read_bytes())):
            raise BadData(f'{source.path} is damaged, or holds no surface; export it again')
    # Whatever the file's unit, the GLB is in metres, with the file's own axes.
    source.unit = 0.001
    return (part.apply_scale(1000) for part in gltf.parts_in(glb, source))
