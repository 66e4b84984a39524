"""Follows the regions that `torch.compile` has compiled.

Their kernels are no operators, so a region counts as one call. If that gives a NaN, the region's graph
is run again on copies of its inputs, an operator at a time, which gives the operator and the user's line.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import operators, sites
from .calls import Call, Operator, Place, floats_in
from .origins import Origin

MAX_REPEATS = 3


class SiteInterpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        frames = re.findall(r'File "(.*)", line (\d+), in (\S+)', node.meta.get("stack_trace") or "")
        operators.thread.sites = sites.relevant(
            (file, int(line), name) for file, line, name in reversed(frames)
        )
        return super().run_node(node)


def repeat(
    graph: Any, arguments: Sequence[Any], autocast: dict[str, Any], gradients: Callable[[Any], Any] | None
) -> Origin | None:
    """Returns the origin of the first NaN among a graph's results, or among their gradients."""
    thread, main = operators.thread, operators.state
    operators.state, thread.outer_node = operators.State(is_main=False), torch._C._current_autograd_node()
    try:
        with operators.paused(), torch.no_grad():
            copies = [
                it.detach().clone().requires_grad_(it.requires_grad and bool(gradients))
                if isinstance(it, torch.Tensor)
                else it
                for it in arguments
            ]
        devices = {it.get_device() for it in floats_in(arguments) if it.is_cuda}
        with (
            torch.random.fork_rng(devices),
            torch.set_grad_enabled(bool(gradients) or torch.is_grad_enabled()),
        ):
            with torch.autocast(**autocast):
                results = SiteInterpreter(graph).run(*copies)
            if gradients:
                ends, seeds = gradients(results)
                torch.autograd.grad(
                    ends, [it for it in floats_in(copies) if it.requires_grad], seeds, allow_unused=True
                )
        operators.catch_up()
        return operators.state.watch.ledger.first_nan()
    except Exception:
        # The region is then named as a whole.
        return None
    finally:
        operators.state, thread.outer_node, thread.sites = main, None, None


class Region:
    """One compiled graph, in place of the function that the compiler has made of it."""

    def __init__(self, graph: Any, function: Callable[..., Any]) -> None:
        self.graph, self.function = graph, function
        self.operator = Operator("a compiled region")
        self.operator.has_equal_results = True
        # A collective would wait for the other ranks.
        self.repeats_left = dict.fromkeys(("forward", "backward"), 0 if "c10d" in graph.code else MAX_REPEATS)

    def record(
        self,
        place: Place,
        number: int,
        inputs: Sequence[Any],
        written: list[Any],
        results: Any,
        again: Callable[[], Origin | None],
    ) -> None:
        outputs, direction = written + floats_in(results), "backward" if place.backward_node else "forward"
        has_nan, inner = False, None
        with operators.own_work() as watch:
            watch.advance(0)
            has_nan = not watch.is_capturing and watch.scanner.has_nan(outputs)
        if has_nan and self.repeats_left[direction] and not operators.state.watch.has_ended:
            self.repeats_left[direction] -= 1
            inner = again()
        with operators.own_work() as watch:
            steps, scans = operators.state.most_steps, watch.scanner.scan(outputs)
            watch.add(
                Call(
                    self.operator,
                    number,
                    place,
                    steps,
                    (inputs, {}),
                    outputs,
                    len(written),
                    scans,
                    [],
                    inner_origin=inner,
                )
            )
            watch.advance(0)

    def __call__(self, *arguments: Any) -> Any:
        if operators.thread.is_paused or operators.state.watch.has_ended:
            return self.function(*arguments)
        versions = [(tensor, tensor._version) for tensor in floats_in(arguments) if not tensor.is_inference()]
        operators.tag_last_results()
        with operators.paused():
            results = self.function(*arguments)
        operators.state.operators[id(self)] = self.operator
        self.operator.calls += 1
        device = "cuda" if any(tensor.is_cuda for tensor in floats_in(arguments)) else "cpu"
        autocast = {
            "device_type": device,
            "dtype": torch.get_autocast_dtype(device),
            "enabled": torch.is_autocast_enabled(device),
        }
        place, written = (
            Place(sites.callers(), None),
            [tensor for tensor, version in versions if tensor._version != version],
        )
        self.record(
            place,
            self.operator.calls,
            arguments,
            written,
            results,
            lambda: repeat(self.graph, arguments, autocast, None),
        )
        self.follow_backward(place, list(arguments), results, autocast)
        return results

    def follow_backward(
        self, place: Place, arguments: list[Any], results: Any, autocast: dict[str, Any]
    ) -> None:
        ends = [
            (at, it)
            for at, it in enumerate(results)
            if isinstance(it, torch.Tensor) and "CompiledFunction" in type(it.grad_fn).__name__
        ]
        ends = [(at, it) for at, it in ends if operators.IS_COMPILED not in it.grad_fn.metadata]
        if not ends:
            return
        node, number, slots = ends[0][1].grad_fn, self.operator.calls, {at: it.output_nr for at, it in ends}
        node.metadata[operators.IS_COMPILED] = True

        def after_backward(gradients: Sequence[Any], given: Sequence[Any]) -> None:
            used = [at for at, slot in slots.items() if given[slot] is not None]

            def seeds(again: Sequence[Any]) -> Any:
                return [again[at] for at in used], [given[slots[at]] for at in used]

            inputs = [*arguments, *given]
            self.record(
                Place(place.sites, "CompiledFunctionBackward"),
                number,
                inputs,
                [],
                gradients,
                lambda: repeat(self.graph, arguments, autocast, seeds),
            )
            # The node lives as long as the results do, and must not keep the inputs with it.
            arguments.clear()

        node.register_hook(after_backward)


def start() -> None:
    from torch._dynamo.output_graph import OutputGraph

    compile_graph = OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, graph: Any, *others: Any) -> Any:
        with operators.paused():
            region = Region(graph, compile_graph(self, graph, *others))
        return lambda *arguments: region(*arguments)

    if operators.is_started:
        OutputGraph.call_user_compiler = call_user_compiler
