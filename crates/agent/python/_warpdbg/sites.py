"""Tells the user's own code from that of libraries."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

# A file, a line and a function.
Site = tuple[str, int, str]
FRAMEWORK, LIBRARY, USER = range(3)


@functools.cache
def owner(file: str) -> int:
    frameworks = (sys.modules.get(name) for name in ("torch", "triton", "cupy", __package__))
    folders = tuple(
        os.path.dirname(module.__file__) + os.sep for module in frameworks if module and module.__file__
    )
    if file.startswith((*folders, "<frozen ", "<eval_with_key>")):
        return FRAMEWORK
    return (
        LIBRARY
        if any(part in file for part in ("/site-packages/", "/dist-packages/", "/lib/python3"))
        else USER
    )


def frames() -> Iterator[FrameType]:
    """Yields the frames outside this package, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    while frame:
        yield frame
        frame = frame.f_back


def relevant(stack: Iterable[Site]) -> list[Site]:
    """Returns the innermost site outside the frameworks, and then the user's own if that is another."""
    found: list[Site] = []
    for site in stack:
        whose = owner(site[0])
        if whose == USER:
            return [*found, site]
        if whose == LIBRARY and not found:
            found.append(site)
    return found


def callers() -> list[Site]:
    stack: list[Site] = []
    frame, whose = sys._getframe().f_back, FRAMEWORK
    while frame and whose != USER:
        code = frame.f_code
        # A line's number is slow to get, so the frameworks' frames are left out first.
        if (whose := owner(code.co_filename)) != FRAMEWORK:
            stack.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return relevant(stack)


def is_called_from_python() -> bool:
    """Returns whether the caller was reached from Python code, and not straight from autograd's engine."""
    outer = next(frames(), None)
    return outer is not None and outer.f_code.co_name != "_engine_run_backward"
