"""Follows each NaN from the call that makes it, and decides whether it does harm.

Healthy programs make NaNs too, and then mask them. So a NaN is let pass if every tensor that it has
spread to has gone into an operator such as `where`, which has removed it.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable

from . import origins, scans
from .calls import Call, storage_of, view_of
from .origins import Origin

MASKING = (
    "where",
    "masked_fill",
    "masked_scatter",
    "nan",
    "index",
    "_index_put",
    "fill_",
    "zero_",
    "fmin",
    "fmax",
    "threshold_backward",
)
UNSCALING, SCALER_UPDATE = "_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_"
# By then a gradient scaler has halved its scale to less than 1, so the scale is not the cause.
MAX_OVERFLOWS_IN_A_ROW = 24
EXAMINED_PER_SITE = 3
MAX_SUSPECTS = 4096


def earliest(some: Iterable[Origin]) -> Origin | None:
    return min(some, key=lambda origin: origin.order, default=None)


@dataclasses.dataclass
class Taint:
    """The NaNs in one storage. It is loose until a call has passed them on, or has masked them."""

    origins: set[Origin]
    is_loose: bool


class Ledger:
    def __init__(self) -> None:
        self.nans: dict[int, Taint] = {}
        self.infinities: dict[int, Origin] = {}
        # For each NaN that was made, how many of the tensors with it are loose.
        self.suspects: dict[Origin, int] = {}
        # One origin of each site whose NaNs were masked, or came from outside.
        self.let_pass: dict[str, Origin] = {}
        self.occurrences: collections.Counter[str] = collections.Counter()
        # The NaN that has reached a parameter, or that the host has read as a number.
        self.harmful: Origin | None = None
        # While a gradient scaler skips a step, the NaNs that it accounts for.
        self.excused: set[Origin] | None = None
        self.overflows = self.overflows_in_a_row = 0

    def first_nan(self) -> Origin | None:
        return self.harmful or earliest(self.suspects)

    def take(self, call: Call, overwritten: Callable[[], set[int]]) -> None:
        """Takes in the next call. `overwritten` gives the storages that it or a later call has written."""
        name, results = call.operator.plain_name, scans.outcomes(call.scans)
        if name == SCALER_UPDATE:
            self.end_scaled_step()
        if not (self.nans or any(results)):
            for tensor in call.outputs if self.infinities else ():
                if storage_of(tensor) in self.infinities and view_of(tensor).covers_storage:
                    del self.infinities[storage_of(tensor)]
            return
        inputs = [storage_of(tensor) for tensor in call.inputs()]
        taints = [self.nans[storage] for storage in inputs if storage in self.nans]
        carried = {origin for taint in taints for origin in taint.origins}
        # An infinity that was computed says more than one that was asked for.
        known = (self.infinities[storage] for storage in inputs if storage in self.infinities)
        infinity = min(known, key=lambda it: (it.facts["source"] == "constant", -it.order), default=None)
        first = next((at for at, flaws in enumerate(results) if flaws and flaws.nan is not None), None)
        if first is not None and not carried:
            carried = {self.new_origin(call, first, infinity, overwritten())}
        if name.startswith(MASKING) and not call.operator.reads_written:
            taints += [
                self.nans[storage] for storage in map(storage_of, call.outputs) if storage in self.nans
            ]
        self.mark_outputs(call, results, carried, infinity)
        for taint in taints if first is not None or name.startswith(MASKING) else ():
            self.tie_up(taint)
        if name == UNSCALING and any(results):
            self.excused = (self.excused or set()) | {
                origin for origin in carried if origin.facts["backward_node"]
            }
        elif call.operator.is_read_by_host and any(map(math.isnan, call.constants())):
            # A gradient scaler may yet account for a NaN of the backward pass.
            unmeant = (
                it for it in carried if it.facts["source"] != "constant" and not it.facts["backward_node"]
            )
            self.harmful = self.harmful or earliest(set(unmeant) - (self.excused or set()))

    def new_origin(self, call: Call, output: int, infinity: Origin | None, overwritten: set[int]) -> Origin:
        flaws = scans.outcomes(call.scans)[output]
        assert flaws and flaws.nan is not None
        origin = origins.describe(call, output, flaws.nan, origins.source_of_nan(call, overwritten))
        self.occurrences[origin.key] += 1
        if self.excused is not None and infinity:
            self.excused.add(origin)
        elif call.inner_origin:
            origin.facts = call.inner_origin.facts | {
                "call": call.number,
                "steps": call.steps,
                "is_compiled": True,
            }
        elif not origin.is_made:
            self.let_pass.setdefault(origin.key, origin)
        elif self.occurrences[origin.key] <= EXAMINED_PER_SITE:
            origins.add_operands(origin, call, output, overwritten)
            origins.save_inputs(origin, call, overwritten)
        if infinity and not call.inner_origin:
            origin.facts["infinity"] = infinity.facts
        return origin

    def mark_outputs(
        self, call: Call, results: list[scans.Flaws | None], carried: set[Origin], infinity: Origin | None
    ) -> None:
        for output, (view, flaws) in enumerate(zip(map(view_of, call.outputs), results)):
            if view.covers_storage or output >= call.written:
                self.nans.pop(view.storage, None)
                self.infinities.pop(view.storage, None)
            if flaws and flaws.nan is not None:
                # The later results of a forward call are statistics or workspaces, which often go unused.
                is_result = bool(
                    output == 0 or call.written or call.place.backward_node or call.operator.has_equal_results
                )
                earlier = self.nans.get(view.storage)
                taint = self.nans[view.storage] = Taint(
                    carried | (earlier.origins if earlier else set()), is_result
                )
                for origin in taint.origins if is_result else ():
                    if origin.is_made and (origin in self.suspects or len(self.suspects) < MAX_SUSPECTS):
                        self.suspects[origin] = self.suspects.get(origin, 0) + 1
                if earlier:
                    self.tie_up(earlier)
                if view.is_parameter and output < call.written:
                    self.harmful = self.harmful or earliest(carried)
            elif flaws:
                source = "constant" if any(map(math.isinf, call.constants())) else "made"
                self.infinities[view.storage] = infinity or origins.describe(
                    call, output, flaws.first, source
                )

    def tie_up(self, taint: Taint) -> None:
        for origin in taint.origins & self.suspects.keys() if taint.is_loose else ():
            self.suspects[origin] -= 1
            if not self.suspects[origin]:
                del self.suspects[origin]
                self.let_pass.setdefault(origin.key, origin)
        taint.is_loose = False

    def end_scaled_step(self) -> None:
        excused, self.excused = self.excused, None
        if excused is None:
            self.overflows_in_a_row = 0
            return
        self.overflows, self.overflows_in_a_row = self.overflows + 1, self.overflows_in_a_row + 1
        if self.overflows_in_a_row > MAX_OVERFLOWS_IN_A_ROW:
            self.harmful = self.harmful or earliest(excused)
        self.suspects = {origin: count for origin, count in self.suspects.items() if origin not in excused}
        self.nans = {storage: taint for storage, taint in self.nans.items() if not taint.origins <= excused}
