"""`python -m`, without the current folder on the path: the source has no msg or srv."""

import runpy
import sys

runpy.run_module(sys.argv.pop(1), run_name='__main__')
