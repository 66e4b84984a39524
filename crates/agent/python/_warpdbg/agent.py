"""The way to the preloaded library, and to the folder that it shares with warpdbg."""

import ctypes
import json
import os

FOLDER = os.environ["WARPDBG_AGENT_FOLDER"]
IS_CHECKING = os.path.exists(os.path.join(FOLDER, "check"))
# Its functions are quick, so they keep the interpreter's lock.
library = ctypes.PyDLL(None)


def file_name(ending: str) -> str:
    return os.path.join(FOLDER, f"{os.getpid()}.{ending}")


def report(**news: object) -> None:
    """Adds a line to this process's report. A field replaces that of any earlier line."""
    try:
        with open(file_name("operators"), "a", encoding="utf-8") as file:
            file.write(json.dumps(news) + "\n")
    except OSError:
        # The check has ended, and this process has outlived it.
        pass
