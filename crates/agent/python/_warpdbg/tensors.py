"""Tells the agent which tensors a launch has been given.

The agent calls this before each launch of a kernel that is no library's. The tensors are found among
the variables of the calling frames, by their addresses.
"""

import atexit
import ctypes
import itertools
import json
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import agent, sites

MAX_FRAMES = 12
MAX_ITEMS = 64
# A word below this is no address of a GPU's.
LEAST_ADDRESS = 1 << 32
CUPY_ROUNDING = 512
# Outside a check, asking PyTorch's allocator may take this share of the time.
ALLOCATOR_SHARE = 0.05
allocator_paid_until = 0.0


def variables(frame: FrameType) -> list[tuple[str, Any]]:
    found = frame.f_locals
    items = list(found.items())
    # Before Python 3.13 a function keeps this copy of its variables, which would keep their tensors alive.
    if (
        isinstance(found, dict)
        and found is not frame.f_globals
        and frame.f_code.co_flags & 1
        and sys.getrefcount(found) <= 3
    ):
        found.clear()
    return items


def candidates(items: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yields variables, the items of short collections, and the attributes of `self` and of descriptors."""
    for name, value in items:
        yield name, value
        if type(value) in (tuple, list, dict) and len(value) <= MAX_ITEMS:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(key, (int, str)):
                    yield f"{name}[{key!r}]", item
                    if type(item).__name__ == "TensorDescriptor":
                        yield f"{name}[{key!r}].base", item.base
        elif name == "self" and isinstance(attributes := getattr(value, "__dict__", None), dict):
            for group in (attributes, attributes.get("_parameters", {}), attributes.get("_buffers", {})):
                yield from ((f"self.{key}", item) for key, item in group.items())


def address_of(value: Any) -> int | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        return (
            value.data_ptr()
            if value.is_cuda and value.layout is torch.strided and torch._C._has_storage(value)
            else None
        )
    return value.data.ptr if cupy and type(value) is cupy.ndarray else None


def layout_of(tensor: Any) -> dict[str, Any]:
    if hasattr(tensor, "untyped_storage"):
        start, size = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
        strides = [stride * tensor.element_size() for stride in tensor.stride()]
    else:
        whole, start, size = (
            tensor if tensor.base is None else tensor.base,
            tensor.data.mem.ptr,
            tensor.data.mem.size,
        )
        # CuPy's pool rounds each size up.
        is_only_array = whole.data.ptr == start and 0 <= size - whole.nbytes < CUPY_ROUNDING
        size, strides = whole.nbytes if is_only_array else size, list(tensor.strides)
    elements = {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "strides": strides,
    }
    return {"storage": {"start": start, "end": start + size}, "elements": elements}


def find_tensors(
    addresses: set[int], frames: list[tuple[FrameType, list[tuple[str, Any]]]]
) -> dict[int, dict[str, Any]]:
    # The innermost frame with a tensor at an address has the one that was passed.
    passed: dict[int, list[Any]] = {}
    names: dict[int, str] = {}
    for frame, items in frames:
        here: dict[int, list[Any]] = {}
        for name, value in candidates(items):
            if (address := address_of(value)) in addresses:
                here.setdefault(address, []).append(value)
                if sites.owner(frame.f_code.co_filename) != sites.FRAMEWORK:
                    names.setdefault(id(value), name)
        passed = here | passed
    found = {}
    for address, tensors in passed.items():
        first, *others = map(layout_of, tensors)
        # Views of one storage can start at one address, and then nothing tells which was passed.
        is_clear = all(other == first for other in others)
        if all(other["storage"] == first["storage"] for other in others):
            found[address] = (
                first | {"name": names.get(id(tensors[0]))} if is_clear else {"storage": first["storage"]}
            )
    return found


def find_blocks(addresses: set[int]) -> dict[int, dict[str, Any]]:
    """Asks PyTorch's allocator about the tensors that no variable holds."""
    global allocator_paid_until
    torch, started = sys.modules.get("torch"), time.monotonic()
    if not (addresses and torch and torch.cuda.is_initialized()) or (
        started < allocator_paid_until and not agent.IS_CHECKING
    ):
        return {}
    blocks = (
        block
        for segment in torch.cuda.memory_snapshot()
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    )
    spans = [range(block["address"], block["address"] + block["requested_size"]) for block in blocks]
    allocator_paid_until = (
        max(allocator_paid_until, started - 1) + (time.monotonic() - started) / ALLOCATOR_SHARE
    )
    return {
        at: {"storage": {"start": span.start, "end": span.stop}}
        for at in addresses
        for span in spans
        if at in span
    }


def describe_launch(arguments: bytes) -> dict[str, Any]:
    words = memoryview(arguments[: len(arguments) // 8 * 8]).cast("Q")
    addresses = {
        word
        for word in words
        if word >= LEAST_ADDRESS and agent.library.warpdbg_is_on_gpu(ctypes.c_uint64(word))
    }
    frames = [(frame, variables(frame)) for frame in itertools.islice(sites.frames(), MAX_FRAMES)]
    found = find_tensors(addresses, frames)
    found |= find_blocks(addresses - found.keys())
    description: dict[str, Any] = {
        "tensors": [{"address": address} | tensor for address, tensor in found.items()]
    }
    if frames and "triton" in sys.modules:
        from . import twins

        description |= twins.describe_launch(frames)
    return description


@ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t)  # type: ignore[untyped-decorator]
def on_launch(arguments: int, size: int, answer: int, room: int) -> int:
    try:
        text = json.dumps(describe_launch(ctypes.string_at(arguments, size))).encode()
    except Exception:
        # The launch is then known only by its addresses.
        return 0
    if len(text) > room:
        return 0
    ctypes.memmove(answer, text, len(text))
    return len(text)


def start() -> None:
    agent.library.warpdbg_set_describer(on_launch)
    atexit.register(agent.library.warpdbg_set_describer, None)
