"""Looks for NaNs and infinities in tensors, without waiting for the GPU."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import agent

SLOTS_IN_BATCH = 4096
launch, scan_here = agent.library.warpdbg_scan, agent.library.warpdbg_scan_on_host
launch.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t]
# The parts of an entry and of a slot, as the head of `scan.ptx` describes them.
SPAN, PATTERNS, SLOT = struct.Struct("2Q"), struct.Struct("3Q"), ctypes.c_int64 * 2
SLOT_BYTES = ctypes.sizeof(SLOT)
# Keeps our own operators from the modes that trace a program.
hidden = torch._C._DisableTorchDispatch


def patterns(bits: int, least_infinity: int, least_nan: int) -> bytes:
    """Returns the signs of a word full of floats, and the addends that carry into them from each bound on."""
    sign, repeated = 1 << bits - 1, (2**64 - 1) // (2**bits - 1)
    return PATTERNS.pack(sign * repeated, (sign - least_infinity) * repeated, (sign - least_nan) * repeated)


FORMATS = {
    torch.float64: patterns(64, 0x7FF << 52, (0x7FF << 52) + 1),
    torch.float32: patterns(32, 0x7F80_0000, 0x7F80_0001),
    torch.bfloat16: patterns(16, 0x7F80, 0x7F81),
    torch.float16: patterns(16, 0x7C00, 0x7C01),
    torch.float8_e5m2: patterns(8, 0x7C, 0x7D),
    torch.float8_e4m3fn: patterns(8, 0x7F, 0x7F),
}
FORMATS |= {torch.complex128: FORMATS[torch.float64], torch.complex64: FORMATS[torch.float32]}


class Flaws(NamedTuple):
    """The offsets in bytes of a tensor's first value that is not finite, and of its first NaN."""

    first: int
    nan: int | None


def flaws_in_slot(first: int, nan: int) -> Flaws | None:
    """A slot holds the complement of each offset, or 0 for none."""
    return Flaws(~first, ~nan if nan else None) if first else None


def can_scan(tensor: torch.Tensor) -> bool:
    return (
        tensor.dtype in FORMATS
        and (tensor.is_cuda or tensor.is_cpu)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.data_ptr() != 0
    )


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for stride, length in sorted(zip(strides, shape)):
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor whose elements have no gaps between them, though they may be in any order."""
    if tensor.is_contiguous() or is_dense(tensor.shape, tensor.stride()):
        return tensor
    with hidden():
        return tensor.contiguous()


def entry_of(packed_tensor: torch.Tensor) -> bytes:
    return SPAN.pack(packed_tensor.data_ptr(), packed_tensor.nbytes) + FORMATS[packed_tensor.dtype]


def scan_on_host(tensor: torch.Tensor, may_be_unfinished: bool = True) -> Flaws | None:
    slot, dense = SLOT(), packed(tensor)
    if not scan_here(entry_of(dense), slot):
        return None
    with hidden():
        # A copy into pinned memory ends later, and until then that holds whatever it held before.
        if may_be_unfinished and torch.cuda.is_initialized() and tensor.is_pinned():
            if torch.cuda.is_current_stream_capturing():
                return None
            torch.cuda.current_stream().synchronize()
            return scan_on_host(tensor, may_be_unfinished=False)
    return flaws_in_slot(*slot)


class Batch:
    """Room on the GPU for the results of the scans in one stream."""

    def __init__(self, device: int) -> None:
        with hidden():
            self.slots = torch.zeros(
                SLOTS_IN_BATCH, 2, dtype=torch.int64, device=torch.device("cuda", device)
            )
        self.stream, self.address, self.used = torch.cuda.current_stream(device), self.slots.data_ptr(), 0
        self.event: Any = None
        self.found: dict[int, Flaws] | None = None

    def send(self, stream: Any) -> None:
        """Starts to copy the results to the host, after the work in a stream."""
        self.copy, self.found = (
            torch.empty(self.used, 2, dtype=torch.int64, device="cpu", pin_memory=True),
            None,
        )
        with torch.cuda.stream(stream):
            self.copy.copy_(self.slots[: self.used], non_blocking=True)
            self.event = stream.record_event()

    def is_ready(self) -> bool:
        return self.found is not None or (self.event is not None and self.event.query())

    def flaws(self) -> dict[int, Flaws]:
        if self.found is None:
            self.event.synchronize()
            rows = enumerate(self.copy.tolist())
            self.found = {slot: flaws for slot, row in rows if row[0] and (flaws := flaws_in_slot(*row))}
        return self.found


# The place of a result on the GPU, or else the result.
Scan = tuple[Batch, int] | Flaws | None


def outcomes(scans: list[Scan]) -> list[Flaws | None]:
    return [it if it is None or isinstance(it, Flaws) else it[0].flaws().get(it[1]) for it in scans]


def found_nan(scans: list[Scan]) -> bool:
    return any(flaws and flaws.nan is not None for flaws in outcomes(scans))


class Scanner:
    """Starts scans, and keeps their batches until they are sent."""

    def __init__(self) -> None:
        self.current: dict[tuple[int, int], Batch] = {}
        self.unsent: list[Batch] = []

    def scan(self, tensors: Sequence[torch.Tensor]) -> list[Scan]:
        if not tensors:
            return []
        count, device = len(tensors), tensors[0].get_device()
        if count > 1 and (count > SLOTS_IN_BATCH or any(it.get_device() != device for it in tensors)):
            return [self.scan([tensor])[0] for tensor in tensors]
        if device < 0:
            return [scan_on_host(tensor) for tensor in tensors]
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self.scan(tensors)
        stream = torch._C._cuda_getCurrentRawStream(device)
        batch = self.current.get((device, stream))
        if batch is None or batch.used + count > SLOTS_IN_BATCH:
            batch = self.current[device, stream] = Batch(device)
            self.unsent.append(batch)
        first, batch.used = batch.used, batch.used + count
        # The list keeps each copy alive until the launch is in the stream.
        dense = [packed(tensor) for tensor in tensors]
        if code := launch(b"".join(map(entry_of, dense)), count, batch.address + SLOT_BYTES * first, stream):
            raise RuntimeError(f"the driver has refused the scan for NaNs, with error {code}")
        return [(batch, slot) for slot in range(first, first + count)]

    def send(self) -> list[Batch]:
        batches, self.unsent, self.current = self.unsent, [], {}
        for batch in batches:
            batch.send(batch.stream)
        return batches

    def has_nan(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Scans some tensors, and waits for that."""
        scans = self.scan(tensors)
        self.send()
        return found_nan(scans)
