"""One call of an operator, as it is kept until its scans have ended."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from . import scans
from .scans import Scan
from .sites import Site

# Operators that give a view or unset memory, or that end later in another stream.
UNWATCHED = (
    "aten::empty",
    "aten::new_empty",
    "aten::resize",
    "aten::set_",
    "aten::_unsafe_view",
    "aten::record_stream",
)
UNWATCHED_FAMILIES = ("c10d", "_c10d", "profiler", "prim::")
# Operators that end the process with a failed assert if they are given a NaN.
ASSERTING = {"multinomial", "binary_cross_entropy", "_assert_async"}
# Operators that do not read what they overwrite.
OVERWRITING = {
    "copy_",
    "fill_",
    "zero_",
    "normal_",
    "uniform_",
    "bernoulli_",
    "exponential_",
    "_foreach_copy_",
    "_foreach_zero_",
}


class Operator:
    """What an operator's schema says of all its calls."""

    def __init__(self, function: Any) -> None:
        schema = getattr(function, "_schema", None)
        # Kept, so that no other object gets its `id`.
        self.function = function
        # Calling the overload's own function saves a Python frame.
        self.call = function._op if type(function) is torch._ops.OpOverload else function
        self.name: str = schema.name if schema else str(function)
        self.path = f"torch.ops.{function}" if schema else None
        self.plain_name = self.name.removeprefix("aten::")
        self.is_watched = not (
            getattr(function, "is_view", False) or self.name.startswith(UNWATCHED + UNWATCHED_FAMILIES)
        )
        self.is_watched &= torch.Tag.inplace_view not in getattr(function, "tags", ())
        self.is_elementwise = torch.Tag.pointwise in getattr(function, "tags", ()) or "_foreach_" in self.name
        self.has_equal_results = self.is_elementwise
        arguments = enumerate(schema.arguments if schema else [])
        # The position and the name of each argument that it writes.
        self.writes = [
            (index, it.name) for index, it in arguments if it.alias_info and it.alias_info.is_write
        ]
        self.reads_written = self.plain_name not in OVERWRITING and not any(
            it.is_out for it in (schema.arguments if schema else [])
        )
        self.is_asserting = self.plain_name in ASSERTING
        self.is_read_by_host = self.plain_name == "_local_scalar_dense"
        # People know `_softmax` by the name of the function that calls it.
        if self.plain_name in ("_softmax", "_log_softmax", "_safe_softmax"):
            self.name = "aten::" + self.plain_name[1:]
        self.calls = 0


class View(NamedTuple):
    """What is known of a tensor without keeping its memory."""

    storage: int
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    covers_storage: bool
    is_parameter: bool

    def index_at(self, offset: int) -> list[int]:
        """Returns the element that lies at an offset in bytes, once the tensor is packed."""
        strides = (
            self.strides
            if scans.is_dense(self.shape, self.strides)
            else torch.empty(self.shape, device="meta").stride()
        )
        element = offset // self.dtype.itemsize
        return [
            element // stride % length if length > 1 else 0 for stride, length in zip(strides, self.shape)
        ]


Held: TypeAlias = torch.Tensor | View


def view_of(tensor: Held) -> View:
    if isinstance(tensor, View):
        return tensor
    storage = tensor.untyped_storage()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return View(
        storage.data_ptr(),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.nbytes >= storage.nbytes(),
        is_parameter,
    )


def storage_of(tensor: Held) -> int:
    return tensor.storage if isinstance(tensor, View) else tensor.untyped_storage().data_ptr()


def floats_in(values: Any) -> list[torch.Tensor]:
    """Returns the tensors of floats in a value, or in lists of values."""
    if isinstance(values, torch.Tensor):
        return [values] if scans.can_scan(values) else []
    found = []
    for value in values if isinstance(values, (list, tuple)) else ():
        found += floats_in(value)
    return found


@dataclasses.dataclass(slots=True)
class Place:
    """Where a call is made. In the backward pass, `sites` are those of the forward call."""

    sites: list[Site]
    backward_node: str | None


@dataclasses.dataclass(slots=True, eq=False)
class Call:
    operator: Operator
    number: int
    place: Place
    steps: int | None
    arguments: tuple[Sequence[Any], dict[str, Any]]
    # The first `written` of the outputs were among the arguments.
    outputs: Sequence[Held]
    written: int
    scans: list[Scan]
    # The scans from before the call, of the inputs that cannot be looked at after it.
    earlier_scans: list[Scan]
    # For a call in a CUDA graph, whose tensors are not kept.
    captured_inputs: list[View] | None = None
    # For a compiled region, the origin that running it an operator at a time has given.
    inner_origin: Any = None

    def inputs(self) -> Sequence[Held]:
        if self.captured_inputs is not None:
            return self.captured_inputs
        unread = (
            set() if self.operator.reads_written else {id(tensor) for tensor in self.outputs[: self.written]}
        )
        return [
            tensor
            for tensor in floats_in([self.arguments[0], [*self.arguments[1].values()]])
            if id(tensor) not in unread
        ]

    def constants(self) -> list[float]:
        return [
            value for value in (*self.arguments[0], *self.arguments[1].values()) if isinstance(value, float)
        ]
