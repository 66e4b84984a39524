"""Records every local variable of a CPU run at each marked line. It runs inside gdb.

The kernel is built twice, with different fills for uninitialised variables. A value that differs
between the two runs has not been assigned.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import gdb

# A number, or an offset into the arena, or "address" for any other pointer.
Leaf = int | float | str | dict[str, int]
Frame = dict[str, Leaf | None]
Stop = tuple[int, int, list[Frame]]


def leaves(path: str, value: gdb.Value) -> Iterator[tuple[str, Leaf]]:
    """Yields each scalar within a value, under the expression that names it."""
    kind = value.type.strip_typedefs()
    if kind.code == gdb.TYPE_CODE_REF:
        yield from leaves(path, value.referenced_value())
    elif kind.code == gdb.TYPE_CODE_ARRAY:
        for index in range(kind.range()[1] + 1):
            yield from leaves(f"{path}[{index}]", value[index])
    elif kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        for field in kind.fields():
            # Compilers name the captures of a lambda as they like.
            if not (field.name or "").startswith("__"):
                inner = path if field.is_base_class else f"{path}.{field.name}"
                yield from leaves(inner, value[field])
    elif kind.code == gdb.TYPE_CODE_PTR:
        arena = gdb.parse_and_eval("arena")
        offset = int(value) - int(arena.address)
        inside = 0 <= offset < arena.type.sizeof
        yield path, {"arena": offset} if inside else "address" if 0 < int(value) < 2**48 else int(value)
    elif kind.code == gdb.TYPE_CODE_FLT:
        yield path, float(value)
    else:
        yield path, int(value)


def variables(frame: gdb.Frame) -> Frame:
    """The scalars of a frame. A variable is not filled before its declaration, so it is None."""
    found: Frame = {}
    seen: set[str] = set()
    block: gdb.Block | None = frame.block()
    while block is not None:
        for symbol in block:
            is_local = symbol.is_argument or (symbol.is_variable and symbol.needs_frame)
            if is_local and symbol.name not in seen:
                seen.add(symbol.name)
                declared = symbol.is_argument or symbol.line < frame.find_sal().line
                for path, leaf in leaves(symbol.name, symbol.value(frame)):
                    found[path] = leaf if declared else None
        block = None if block.function else block.superblock
    return found


def run(program: str, source: Path) -> list[Stop]:
    """The thread, line and frames of each stop, innermost frame first."""
    gdb.execute("delete")
    gdb.execute(f"file {program}")
    for number, text in enumerate(source.read_text().splitlines(), start=1):
        if text.endswith("//@"):
            gdb.execute(f"break {source.name}:{number}")
    gdb.execute("run")
    stops: list[Stop] = []
    while gdb.selected_inferior().pid:
        frames = []
        frame: gdb.Frame | None = gdb.newest_frame()
        while frame is not None and frame.name() != "run_thread":
            frames.append(variables(frame))
            frame = frame.older()
        thread = int(gdb.parse_and_eval("threadIdx.x"))
        stops.append((thread, gdb.newest_frame().find_sal().line, frames))
        gdb.execute("continue")
    return stops


def main(source: str, first: str, second: str, output: str) -> None:
    """Writes the stops as JSON, with null for what is not assigned."""
    stops = []
    for (thread, line, frames), (_, _, twins) in zip(
        run(first, Path(source)), run(second, Path(source)), strict=True
    ):
        merged = [
            {path: leaf if leaf == twin[path] else None for path, leaf in frame.items()}
            for frame, twin in zip(frames, twins, strict=True)
        ]
        stops.append({"thread": thread, "line": line, "frames": merged})
    Path(output).write_text(json.dumps(stops, sort_keys=True))
