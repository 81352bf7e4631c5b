"""Starts ringtap's hooks in each Python that `ringtap run` has put this directory on the path of.

Every version of Python must be able to run this file, so it has no annotations.
"""

import os
import sys

_hooks = None
if sys.version_info >= (3, 9):
    import _ringtap_hooks as _hooks

# The program then has the same path as without ringtap. Its children still get PYTHONPATH.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this_module = sys.modules.pop(__name__)
try:
    # This is the module that ours has hidden. If there is none, `site` ignores the error.
    __import__(__name__)
finally:
    if _hooks is not None:
        _hooks.start()
