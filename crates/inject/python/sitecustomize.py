"""Starts ringtap's hooks in each Python that `ringtap run` has put this directory on the path of.

Every version of Python must be able to run this file, so it has no annotations.
"""

import os
import sys

_is_supported = sys.version_info >= (3, 9)
if _is_supported:
    import _ringtap_hooks

# The program then has the same path as without ringtap. Its children still get PYTHONPATH.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this_module = sys.modules.pop(__name__)
try:
    # This is the module that ours has hidden. If there is none, `site` ignores the error.
    __import__(__name__)
finally:
    if _is_supported:
        _ringtap_hooks.start()
