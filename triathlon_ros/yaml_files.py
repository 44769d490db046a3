"""YAML as people type it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """Of a key that is given twice, PyYAML keeps the last without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.YAMLError(f'line {key.start_mark.line + 1} gives {key.value} again')
        return node

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """PyYAML reads 010 as 8."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor('tag:yaml.org,2002:int', _Loader.construct_integer)


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_text('utf-8-sig'), _Loader)
