"""Names as people type them: of tasks, labels, columns and folders."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from triathlon_ros.errors import BadInput

MAX_NAME = 80
JOINERS = '\u200c\u200d'  # They don't print, but Persian words and emoji are spelled with them.


@lru_cache(4096)
def keyword(text: str) -> str:
    """A name without its accidents of typing: 'Scene Type' is 'scene_type'.

    A minus sign is kept, so 'floor -1' is not 'floor 1'.
    """
    plain = unicodedata.normalize('NFKC', text).strip().removesuffix('.')
    return re.sub(r'(?:[\s_]|(?<=[^\s_-])-|-(?!\.?\d))+', '_', plain.casefold())


def checked_name(what: str, typed: str) -> str:
    """A task's or a label's, with plain spaces, and none around it."""
    if not isinstance(typed, str) or not (name := typed.strip()).strip(JOINERS):
        raise BadInput(f'the {what} needs a name')
    if len(name) > MAX_NAME:
        raise BadInput(
            f'the {what} {name[:20]!r}... is too long: the limit is {MAX_NAME} characters'
        )
    name = ''.join(' ' if unicodedata.category(each) == 'Zs' else each for each in name)
    if not all(each.isprintable() or each in JOINERS for each in name):
        raise BadInput(f'the {what} {name!a} must be one line of printable text')
    return name


def known_spelling(name: str, known: Collection[str]) -> str:
    """'Coffee Mug' is the 'coffee_mug' that is there already."""
    if name in known:
        return name
    meant = keyword(name)
    return next((each for each in known if keyword(each) == meant), name)
