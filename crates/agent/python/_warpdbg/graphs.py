"""Follows CUDA graphs. A capture takes in the scans too, so each replay has results of its own."""

import weakref
from typing import Any

import torch

from . import operators
from .calls import Call
from .scans import Batch

captured: "weakref.WeakKeyDictionary[Any, tuple[list[Batch], list[Call]]]" = weakref.WeakKeyDictionary()


def start() -> None:
    graph_class = torch.cuda.CUDAGraph
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

    def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
        operators.catch_up()
        with operators.paused():
            begin(graph, *arguments, **keywords)
        operators.state.watch.is_capturing = True

    def capture_end(graph: Any) -> None:
        with operators.own_work() as watch:
            captured[graph] = (watch.scanner.unsent, watch.open)
            watch.scanner, watch.open, watch.is_capturing = type(watch.scanner)(), [], False
        with operators.paused():
            end(graph)

    def watched_replay(graph: Any) -> None:
        batches, calls = captured.get(graph, ([], []))
        if calls:
            operators.catch_up()
        with operators.paused():
            replay(graph)
        with operators.own_work() as watch:
            if calls and not watch.has_ended:
                for batch in batches:
                    batch.send(torch.cuda.current_stream(batch.stream.device))
                for call in calls:
                    call.steps = operators.state.most_steps
                watch.open = list(calls)
                watch.advance(0)

    graph_class.capture_begin, graph_class.capture_end, graph_class.replay = (
        capture_begin,
        capture_end,
        watched_replay,
    )
