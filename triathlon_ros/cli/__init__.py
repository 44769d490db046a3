"""The `triathlon` command. Each verb is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from triathlon_ros.errors import TriathlonError
from triathlon_ros.version import __version__

VERBS = (
    'record',
    'teach',
    'train',
    'eval',
    'compare',
    'predict',
    'inspect',
    'export',
    'replay',
    'doctor',
    'benchmark',
    'score',
    'speed',
)
# The pip extra that brings each package which serving does without.
EXTRAS = {
    **dict.fromkeys(('torch', 'transformers'), 'train'),
    'embreex': 'cad',
    **dict.fromkeys(('torchvision', 'pycocotools'), 'detect'),
    **dict.fromkeys(('h5py', 'jinja2', 'matplotlib', 'submitit', 'tensorboard'), 'benchmark'),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog='triathlon', description='Train, measure and try tasks on one shared ResNet-18.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    verbs = parser.add_subparsers(required=True, metavar='VERB')
    argv = sys.argv[1:] if argv is None else argv
    # A verb starts sooner without the others' imports.
    for verb in argv[:1] if argv and argv[0] in VERBS else VERBS:
        module = importlib.import_module(f'{__name__}.{verb}')
        subparser = verbs.add_parser(verb, help=module.__doc__, description=module.__doc__)
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    # Pillow warns from half of its limit on, which a phone's photo reaches.
    warnings.simplefilter('ignore', Image.DecompressionBombWarning)
    try:
        if 'out' in args:  # Better now than once the work is done.
            str(Path(args.out or '').resolve()).encode()
        return args.run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except TriathlonError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f'{error.filename}: {error.strerror}' if error.filename else str(error))
    except UnicodeEncodeError as error:
        return _fail(f'the name {error.object[:200]!a} is not {error.encoding.upper()}; rename it')
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        extra = EXTRAS[error.name]
        return _fail(
            f'this needs {error.name}; install it, or triathlon_ros with the extra [{extra}]'
        )
    except KeyboardInterrupt:
        _fail('interrupted')
        return 130


def _fail(message: str) -> int:
    print(f'triathlon: {message}', file=sys.stderr)
    return 1
