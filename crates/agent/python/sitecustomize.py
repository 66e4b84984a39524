"""Starts warpdbg's part in a Python program, and then any sitecustomize that this one hides."""

import os
import sys

if sys.version_info >= (3, 10):
    import _warpdbg

    _warpdbg.start()

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # noqa: F401
except ImportError as error:
    sys.modules["sitecustomize"] = _this
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
