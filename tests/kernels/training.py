"""Small PyTorch programs, on the GPU if there is one. Those in `PLANTED` make a NaN on the line that names them."""

import os
import sys
import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BAD_STEP, STEPS = 3, 6
Layer = Callable[[Tensor, Tensor], Tensor]


def masked_row(x: Tensor, bad: Tensor) -> Tensor:
    hidden = (torch.arange(16, device=x.device) > 12) | ((torch.arange(8, device=x.device) == 5) & bad)[:, None]
    x = x.masked_fill(hidden, float("-inf"))  # masks
    return x.softmax(-1)  # plants masked_row


def root_of_zero(x: Tensor, bad: Tensor) -> Tensor:
    squares = (x * ~bad + ~bad).square()  # plants root_of_zero
    return squares.sqrt()  # takes the root


def in_place(x: Tensor, bad: Tensor) -> Tensor:
    scale = torch.ones(16, 8, device=x.device).t()
    scale[6, 2] -= 2 * bad
    return x * scale.log_()  # plants in_place


def overflow(x: Tensor, bad: Tensor) -> Tensor:
    large = (x.abs() + 20 * bad).half().exp()  # overflows
    return (large / large.sum()).float()  # plants overflow


def narrow(x: Tensor, bad: Tensor) -> Tensor:
    scale = (torch.ones(16, device=x.device) + 1000 * bad).to(torch.float8_e4m3fn)  # plants narrow
    return x * scale.float()


def hidden_by_where(x: Tensor, bad: Tensor) -> Tensor:
    shifted = x.abs() + 1 - 100 * bad
    roots = shifted.sqrt()  # plants hidden_by_where
    return torch.where(shifted > 0, roots, 0)


def from_data(x: Tensor, bad: Tensor) -> Tensor:
    data = torch.ones(16).numpy()
    data[4] = float("nan") if bad else 1
    return x * torch.from_numpy(data).to(x.device)  # plants from_data


def masked_again(x: Tensor, _: Tensor) -> Tensor:
    ratio = torch.zeros(16, device=x.device) / torch.zeros(16, device=x.device)  # is masked
    return x + (ratio * 2).nan_to_num(1.0)


def unset(x: Tensor, _: Tensor) -> Tensor:
    torch.full((8, 16), float("nan"), device=x.device)
    scale = torch.empty(8, 16, device=x.device)
    for row in scale:
        row.copy_(torch.ones(16))
    return x * scale


def staged(x: Tensor, _: Tensor) -> Tensor:
    """Copies to pinned memory that looks like NaNs until the GPU has got that far."""
    torch.full((8, 16), -1, dtype=torch.int32, pin_memory=True)
    torch.cuda._sleep(10_000_000)
    x.detach().to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    return x


PLANTED = [masked_row, root_of_zero, in_place, overflow, narrow, hidden_by_where, from_data]
LAYERS = {layer.__name__: layer for layer in [*PLANTED, masked_again, unset, staged]}


def train(layer: Layer, options: list[str]) -> None:
    torch.manual_seed(0)
    first, second = nn.Linear(16, 16).to(DEVICE), nn.Linear(16, 4).to(DEVICE)

    def forward(x: Tensor, bad: Tensor) -> Tensor:
        inner = first(x).float()
        return second(checkpoint(layer, inner, bad, use_reentrant=False) if "checkpoint" in options else layer(inner, bad))

    model = torch.compile(forward, backend="inductor" if DEVICE == "cuda" else "aot_eager") if "compile" in options else forward
    if "ranks" in options:
        torch.distributed.init_process_group("gloo")
    parameters = [*first.parameters(), *second.parameters()]
    optimiser = torch.optim.AdamW(parameters, foreach=True, capturable="graph" in options)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**20, enabled="scaler" in options)
    x, bad = torch.zeros(8, 16, device=DEVICE), torch.tensor(False, device=DEVICE)

    def step() -> Tensor:
        with torch.autocast(DEVICE, torch.float16, enabled="scaler" in options):
            loss = functional.cross_entropy(model(x, bad), torch.arange(8, device=DEVICE) % 4)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        for parameter in parameters if "ranks" in options else []:
            torch.distributed.all_reduce(parameter.grad)
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        scaler.step(optimiser)
        scaler.update()
        return loss

    if "graph" in options:
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss = step()
    for number in range(40 if "long" in options else STEPS):
        x.copy_(torch.randn(8, 16))
        is_bad = number == BAD_STEP or "long" in options
        bad.fill_(is_bad and "bad" in options and os.environ.get("RANK", "1") == "1")
        if "graph" in options:
            graph.replay()
        else:
            loss = step()
        print(loss.item())


def unused_result() -> None:
    y = torch.tensor([1.0, -1.0], device=DEVICE).log()  # plants unused_result
    print(y, y.argmax().item())


if __name__ == "__main__":
    name, *given = sys.argv[1:]
    work = unused_result if name == "unused_result" else lambda: train(LAYERS[name], given)
    if "thread" in given:
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
    else:
        work()
