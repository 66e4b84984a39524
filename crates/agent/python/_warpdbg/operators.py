"""Watches each call of PyTorch's operators for NaNs, during a check.

Each result is scanned in its own stream, and the call is kept in a queue. The ledger takes it once the
GPU has got that far, so the program does not wait after each operator.
"""

import atexit
import collections
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import agent, scans, sites
from .calls import Call, Operator, Place, floats_in, storage_of, view_of
from .ledger import Ledger
from .origins import Origin
from .sites import Site

KNOWN_VERSIONS = ((2, 10), (2, 14))
CALLS_IN_BATCH = 256
# The tensors of queued calls are kept alive, up to this share of the GPU's memory.
HELD_SHARE = 1 / 16
# Keys in the metadata of autograd's nodes.
FORWARD_SITES, IS_COMPILED = "warpdbg sites", "warpdbg compiled"


class ThreadState(threading.local):
    is_paused = False
    # While a compiled region is repeated: the source of the operator that is running, and the node outside it.
    sites: list[Site] | None = None
    outer_node: Any = None
    # The last call's results, which are given their autograd nodes only after it has returned.
    untagged: tuple[Sequence[Any], list[Site]] = ((), [])


class Watch:
    """The calls of one process that the ledger has yet to take."""

    def __init__(self, is_main: bool) -> None:
        self.is_main = is_main
        self.ledger, self.scanner, self.lock = Ledger(), scans.Scanner(), threading.RLock()
        self.open: list[Call] = []
        self.open_bytes = 0
        self.sent: collections.deque[tuple[list[scans.Batch], collections.deque[Call], int]] = (
            collections.deque()
        )
        self.is_capturing = self.has_ended = False
        self.has_reported_start = not is_main

    @functools.cached_property
    def max_held_bytes(self) -> float:
        return float(HELD_SHARE * torch.cuda.get_device_properties().total_memory)

    def add(self, call: Call) -> None:
        self.open.append(call)
        if self.is_capturing:
            call.captured_inputs = [view_of(tensor) for tensor in call.inputs()]
            call.outputs, call.arguments = (
                [view_of(tensor) for tensor in call.outputs],
                (call.constants(), {}),
            )
        elif not (self.scanner.unsent or self.sent):
            self.advance(0)
        else:
            if not self.has_reported_start:
                # A process that is killed while calls wait for the GPU must get no all-clear.
                self.has_reported_start = True
                agent.report(has_ended=False)
            for tensor in call.outputs[call.written :]:
                self.open_bytes += tensor.nbytes  # type: ignore[union-attr]
            if len(self.open) >= CALLS_IN_BATCH or self.open_bytes > self.max_held_bytes / 4:
                self.advance(self.max_held_bytes * 3 / 4)

    def advance(self, held_bytes: float) -> None:
        """Takes in the calls that have ended, and waits until the rest hold no more than this."""
        if not self.is_capturing:
            with scans.hidden():
                self.sent.append((self.scanner.send(), collections.deque(self.open), self.open_bytes + 1))
                self.open, self.open_bytes = [], 0
                self.take_sent(held_bytes)

    def take_sent(self, held_bytes: float) -> None:
        while self.sent and not self.has_ended:
            batches, calls, _ = self.sent[0]
            if sum(size for *_, size in self.sent) <= held_bytes and not all(
                batch.is_ready() for batch in batches
            ):
                return
            while calls:
                self.ledger.take(calls[0], self.overwritten)
                calls.popleft()
            self.sent.popleft()
            if self.ledger.harmful and self.is_main:
                end()

    def overwritten(self) -> set[int]:
        queued = (call for _, calls, _ in self.sent for call in calls)
        return {storage_of(tensor) for call in queued for tensor in call.outputs[: call.written]}


class State:
    """All that is known of one run. A child of a fork has its own, as has a compiled region that is repeated."""

    def __init__(self, is_main: bool = True) -> None:
        self.watch = Watch(is_main)
        # By the `id` of the function, whose own hash is slow.
        self.operators: dict[int, Operator] = {}
        self.steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.most_steps: int | None = None
        self.reported: Origin | None = None


state, thread, is_started = State(), ThreadState(), False
# The parent's tensors and events, which the child of a fork must not free, since it cannot use the GPU.
inherited: list[State] = []


def end(problem: str | None = None) -> None:
    """Stops watching, and reports what has been seen."""
    watch, ledger = state.watch, state.watch.ledger
    watch.has_ended, first = True, ledger.first_nan()
    if not watch.is_main:
        return
    agent.report(
        problem=problem,
        has_ended=True,
        calls=sum(operator.calls for operator in state.operators.values()),
        first_nan=first and first.facts,
        let_pass=[origin.facts for origin in ledger.let_pass.values()],
        overflows=ledger.overflows,
    )
    watch.sent.clear()
    watch.open.clear()


def give_up(error: Exception) -> None:
    end(problem=repr(error).splitlines()[0])


@contextmanager
def own_work() -> Iterator[Watch]:
    """Hides our own operators from every mode. If they fail, the program goes on unwatched."""
    with state.watch.lock, scans.hidden(), torch._C.DisableTorchFunction():
        try:
            yield state.watch
        except Exception as error:
            give_up(error)


@contextmanager
def paused() -> Iterator[None]:
    """Leaves this thread's operators unwatched."""
    was_paused, thread.is_paused = thread.is_paused, True
    try:
        yield
    finally:
        thread.is_paused = was_paused


def catch_up() -> None:
    with own_work() as watch:
        watch.advance(0)


def tag_last_results() -> None:
    (tensors, forward_sites), thread.untagged = thread.untagged, ((), [])
    for tensor in (reference() for reference in tensors):
        if tensor is not None and tensor.requires_grad and not tensor._is_view() and (node := tensor.grad_fn):
            node.metadata[FORWARD_SITES] = forward_sites


def prepare(
    operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[torch.Tensor], list[scans.Scan]]:
    """Returns the tensors that a call will write, and scans of the inputs that cannot be looked at after it."""
    written, earlier_scans = [], []
    with own_work() as watch:
        written = floats_in(
            [arguments[at] if at < len(arguments) else keywords.get(name) for at, name in operator.writes]
        )
        if operator.is_asserting:
            watch.advance(0)
            if first := watch.ledger.first_nan():
                agent.report(first_nan=first.facts)
        inputs = floats_in([arguments, [*keywords.values()]]) if watch.is_capturing else written
        if not operator.reads_written:
            unread = {id(tensor) for tensor in written}
            inputs = [tensor for tensor in inputs if id(tensor) not in unread]
        earlier_scans = watch.scanner.scan(inputs)
    return written, earlier_scans


def run(operator: Operator, place: Place, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Makes a call, and queues it with the scans of its results."""
    watch = state.watch
    is_plain = not (operator.writes or operator.is_asserting or watch.is_capturing)
    written, earlier_scans = ([], []) if is_plain else prepare(operator, arguments, keywords)
    try:
        result = operator.call(*arguments, **keywords)
    except torch.OutOfMemoryError:
        if not (watch.open or watch.sent) or written or watch.is_capturing:
            raise
        catch_up()
        result = operator.call(*arguments, **keywords)
    # `own_work` would take as long as all of this does.
    with watch.lock, torch._C.DisableTorchFunction():
        try:
            outputs = floats_in(result)
            if written:
                known = {id(tensor) for tensor in written}
                outputs = written + [tensor for tensor in outputs if id(tensor) not in known]
            operator.calls += 1
            if (outputs or operator.is_read_by_host) and not watch.has_ended:
                given = ((*arguments, result) if operator.is_read_by_host else arguments, keywords)
                later_scans, steps = watch.scanner.scan(outputs), state.most_steps
                watch.add(
                    Call(
                        operator,
                        operator.calls,
                        place,
                        steps,
                        given,
                        outputs,
                        len(written),
                        later_scans,
                        earlier_scans,
                    )
                )
        except Exception as error:
            give_up(error)
    return result


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self,
        function: Any,
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        # A subclass that wraps other tensors turns the call into calls on those, which come back here.
        if types and any(hasattr(it, "__tensor_flatten__") for it in types):
            return NotImplemented
        keywords = keywords or {}
        if thread.is_paused or state.watch.has_ended:
            return function(*arguments, **keywords)
        if thread.untagged[0]:
            tag_last_results()
        operator = state.operators.get(id(function)) or state.operators.setdefault(
            id(function), Operator(function)
        )
        if not operator.is_watched:
            return operator.call(*arguments, **keywords)
        if (node := torch._C._current_autograd_node()) is not None and node is not thread.outer_node:
            metadata = node.metadata
            if IS_COMPILED in metadata:
                return operator.call(*arguments, **keywords)
            # A checkpoint computes its forward calls again during the backward pass, with gradients on.
            if not (torch.is_grad_enabled() and sites.is_called_from_python()):
                return run(operator, Place(metadata.get(FORWARD_SITES, []), node.name()), arguments, keywords)
        place = Place(sites.callers() if thread.sites is None else thread.sites, None)
        result = run(operator, place, arguments, keywords)
        results = result if isinstance(result, (tuple, list)) else [result]
        thread.untagged = ([weakref.ref(it) for it in results if isinstance(it, torch.Tensor)], place.sites)
        return result


# Assigned here, the method is spared a wrapper that would import the compiler.
Mode.__torch_dispatch__ = inspect.unwrap(Mode.__torch_dispatch__)  # type: ignore[method-assign]
# Up to version 2.10, PyTorch frees a mode as it takes it off the stack, unless something else refers to it.
mode = Mode()


def before_step(optimizer: Any, *_: object) -> None:
    # The calls are examined while the parameters are still those that they were given.
    with own_work() as watch:
        watch.advance(0)
        # A run that is killed later has still said what it has met. A gradient scaler's overflow is not yet settled.
        first = watch.ledger.first_nan() if watch.ledger.excused is None else None
        if first and first is not state.reported and watch.is_main and not watch.has_ended:
            state.reported = first
            agent.report(first_nan=first.facts)


def after_step(optimizer: Any, *_: object) -> None:
    state.steps[optimizer] = state.steps.get(optimizer, 0) + 1
    state.most_steps = max(state.most_steps or 0, state.steps[optimizer])


def at_exit() -> None:
    catch_up()
    if not state.watch.has_ended:
        end()


def after_fork() -> None:
    global state
    inherited.append(state)
    state = State()


def start() -> None:
    global is_started
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not KNOWN_VERSIONS[0] <= version <= KNOWN_VERSIONS[1]:
        raise RuntimeError(
            "it is version {}, and warpdbg knows {}.{} to {}.{}".format(
                torch.__version__, *KNOWN_VERSIONS[0], *KNOWN_VERSIONS[1]
            )
        )
    from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

    from . import graphs

    frames = torch._C._dynamo.eval_frame
    never_compiled = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in (Mode.__torch_dispatch__, before_step, after_step):
        frames.set_code_exec_strategy(function.__code__, never_compiled)
    graphs.start()
    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)
    atexit.register(at_exit)
    os.register_at_fork(after_in_child=after_fork)
    begin_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def begin_watched_thread(self: threading.Thread) -> None:
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            begin_thread(self)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = begin_watched_thread  # type: ignore[attr-defined]
    torch._C._push_on_torch_dispatch_stack(mode)
    is_started = True
