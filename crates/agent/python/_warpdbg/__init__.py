"""What warpdbg runs inside a Python program. It imports nothing until the program imports a framework."""

import os
import sys

# The module whose import starts each of ours.
STARTED_BY = {
    "torch": ["tensors", "operators"],
    "cupy": ["tensors"],
    "triton": ["tensors"],
    "torch._dynamo.output_graph": ["compiled"],
}
NEED_CHECK = {"operators", "compiled"}


def start_after(imported: str) -> None:
    import importlib

    from . import agent

    for name in STARTED_BY[imported]:
        if name not in NEED_CHECK or agent.IS_CHECKING:
            try:
                importlib.import_module(f"{__name__}.{name}").start()
            except Exception as error:
                if name in NEED_CHECK:
                    agent.report(problem=str(error) or repr(error))


class ImportWatcher:
    """Finds modules as the other finders do, and calls `start_after` once each has run."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name not in STARTED_BY:
            return None
        others = [finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # Only a loader of one file can be changed without touching other modules.
        if spec and getattr(spec.loader, "name", None) == name:
            loader = spec.loader

            def run(module: object) -> None:
                del loader.exec_module  # type: ignore[union-attr]
                loader.exec_module(module)  # type: ignore[union-attr, arg-type]
                start_after(name)

            loader.exec_module = run  # type: ignore[union-attr, method-assign]
        return spec


def start() -> None:
    if os.environ.get("WARPDBG_AGENT_FOLDER"):
        sys.meta_path.insert(0, ImportWatcher)
