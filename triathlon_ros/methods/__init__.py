"""Ways to adapt the backbone to a task. Each file here is a method, named after the file.

To enter a new one, add NAME.py with a class `Method(AdaptedConv)`.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

from triathlon_ros.errors import BadInput

if TYPE_CHECKING:
    from triathlon_ros.methods._base import AdaptedConv


def method_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != '_']


def method_class(name: str) -> type[AdaptedConv]:
    if name not in method_names():
        raise BadInput(f"there is no method '{name}'; choose from {', '.join(method_names())}")
    return importlib.import_module(f'{__name__}.{name}').Method
