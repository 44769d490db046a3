"""The node's defaults and their meanings, from config/triathlon.yaml.

The launch file reads them too, so this imports only what ROS brings.
"""

import re
from pathlib import Path
from typing import Any

import yaml
from ament_index_python import get_package_share_directory

_TEXT = Path(get_package_share_directory('triathlon_ros'), 'config/triathlon.yaml').read_text()
DEFAULTS: dict[str, Any] = yaml.safe_load(_TEXT)['/**']['ros__parameters']
MEANINGS = {
    name: ' '.join(comment.replace('#', '').split())
    for comment, name in re.findall(r'((?:^ +#.*\n)*)^ +(\w+):', _TEXT, re.MULTILINE)
    if name in DEFAULTS
}
