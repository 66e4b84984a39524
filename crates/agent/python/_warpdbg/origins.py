"""Describes the call in which a NaN or an infinity first appears."""

import dataclasses
import itertools
import math
import os
from typing import Any

import torch

from . import agent, scans
from .calls import Call, storage_of, view_of

MAX_SAVED_BYTES = 256 << 20
numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Origin:
    """Its `facts` go to warpdbg. `source` there is `made`, `constant`, `input` or `unknown`."""

    facts: dict[str, Any]
    order: int = dataclasses.field(default_factory=lambda: next(numbers))

    @property
    def is_made(self) -> bool:
        return self.facts["source"] in ("made", "unknown")

    @property
    def key(self) -> str:
        return repr((self.facts["operator"], self.facts["sites"], self.facts["backward_node"]))


def describe(call: Call, output: int, offset: int, source: str) -> Origin:
    view = view_of(call.outputs[output])
    sites = [
        {"file": os.path.abspath(file), "line": line, "function": name}
        for file, line, name in call.place.sites
    ]
    return Origin(
        {
            "source": source,
            "operator": call.operator.name,
            "call": call.number,
            "in_graph": call.captured_inputs is not None,
            "steps": call.steps,
            "sites": sites,
            "backward_node": call.place.backward_node,
            "dtype": str(view.dtype).removeprefix("torch."),
            "shape": list(view.shape),
            "index": view.index_at(offset),
        }
    )


def source_of_nan(call: Call, overwritten: set[int]) -> str:
    """Says whether a call has made a NaN, given that none of its inputs is known to have had one."""
    if any(map(math.isnan, call.constants())):
        return "constant"
    if scans.found_nan(call.earlier_scans):
        return "input"
    scanned = {id(tensor) for tensor in call.outputs[: call.written] if call.earlier_scans}
    others = [
        tensor for tensor in call.inputs() if isinstance(tensor, torch.Tensor) and id(tensor) not in scanned
    ]
    intact = [tensor for tensor in others if is_intact(tensor, overwritten)]
    if scans.Scanner().has_nan(intact):
        return "input"
    return "made" if len(intact) == len(others) else "unknown"


def is_intact(tensor: Any, overwritten: set[int]) -> bool:
    return (
        isinstance(tensor, torch.Tensor)
        and scans.can_scan(tensor)
        and storage_of(tensor) not in overwritten
        and storage_of(tensor) != 0
    )


def add_operands(origin: Origin, call: Call, output: int, overwritten: set[int]) -> None:
    """Adds what the inputs hold where the output has its NaN. A graph has reused their memory by then."""
    if call.captured_inputs is not None:
        return
    index, shape, arguments = tuple(origin.facts["index"]), origin.facts["shape"], call.arguments[0]
    if call.operator.name.endswith("softmax") and is_intact(arguments[0], overwritten):
        row = arguments[0][
            tuple(
                slice(None) if axis == arguments[1] % max(len(index), 1) else at
                for axis, at in enumerate(index)
            )
        ]
        origin.facts["is_row_masked"] = bool(row.isneginf().all())
    elif call.operator.is_elementwise:
        operands = [value[output] if isinstance(value, (list, tuple)) else value for value in arguments]
        tensors = [value for value in operands if isinstance(value, torch.Tensor)]
        if all(is_intact(tensor, overwritten) and not tensor.is_complex() for tensor in tensors):
            values = [
                value.expand(shape)[index].item() if isinstance(value, torch.Tensor) else value
                for value in operands
            ]
            origin.facts["operands"] = [f"{value:g}" for value in values if isinstance(value, (int, float))]


def save_inputs(origin: Origin, call: Call, overwritten: set[int]) -> None:
    """Writes a call's arguments to a file, if they are as the call found them."""
    tensors = [it for it in torch.utils._pytree.tree_leaves(call.arguments) if isinstance(it, torch.Tensor)]
    if (
        call.captured_inputs is not None
        or call.operator.path is None
        or any(it.layout is not torch.strided for it in tensors)
    ):
        return
    if any(storage_of(tensor) in overwritten for tensor in tensors):
        origin.facts["unsaved"] = "overwritten"
    elif sum(tensor.untyped_storage().nbytes() for tensor in tensors) > MAX_SAVED_BYTES:
        origin.facts["unsaved"] = "too-large"
    else:
        arguments, keywords = torch.utils._pytree.tree_map_only(
            torch.Tensor, torch.Tensor.detach, call.arguments
        )
        path = agent.file_name(f"{origin.order}.pt")
        torch.save({"args": arguments, "kwargs": keywords}, path)
        origin.facts["saved"] = {"file": os.path.basename(path), "function": call.operator.path}
