"""Prints the PTX of the twin that `_warpdbg/twins.py` has put into the file that is named. It needs no GPU.

The PTX has a shared variable for each of the source's, a table of those in `warpdbg_variables`, and only
the lines of the user's statements.
"""

import json
import re
import sys
import tempfile
from typing import Any


def compile_ir(twin: dict[str, Any]) -> tuple[str, int]:
    """Returns Triton's PTX, and the bytes of shared memory that Triton itself needs."""
    sys.path.insert(0, twin["packages"])
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget, Language
    from triton.compiler.compiler import make_backend

    target = GPUTarget(**twin["options"]["target"])
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(
        {name: tuple(it) if isinstance(it, list) else it for name, it in twin["options"].items()}
    )
    ir.load_dialects(context)
    backend.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
        # A pipelined loop would load the values of later turns early.
        file.write(re.sub(r"tt\.num_stages = \d+", "tt.num_stages = 1", twin["ir"]))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, Language.TRITON)
    metadata = {"target": target, **vars(options)}
    for stage in ("ttir", "ttgir", "llir", "ptx"):
        module = stages[stage](module, metadata)
    return module, metadata["shared"]


def with_variables(ptx: str, shared_bytes: int, variables: list[dict[str, Any]]) -> str:
    table = json.dumps([variable for variable in variables if variable["forms"]]).encode()
    # Triton's own memory comes first, since a matrix descriptor reaches only the lowest addresses.
    declarations = [f".shared .align 1024 .b8 global_smem[{max(shared_bytes, 1)}];"]
    for variable in variables:
        declarations.append(f".shared .align 4 .b8 {variable['choice']}[4];")
        declarations += [
            f".shared .align 8 .b8 {form['symbol']}[{form['bytes']}];" for form in variable["forms"]
        ]
    declarations.append(f".const .b8 warpdbg_variables[{len(table)}] = {{{', '.join(map(str, table))}}};")
    ptx = re.sub(r"(?m)^\.extern \.shared .* global_smem\[\];$", "", ptx)
    return re.sub(r"(?m)^\.address_size 64$", lambda found: "\n".join([found[0], *declarations]), ptx)


def with_statement_lines(ptx: str, files: list[str], first_line: int) -> str:
    ptx = re.sub(r"(?m)^\s*\.(loc|file)\s.*$", "", re.split(r"\s\.section\s", ptx)[0])
    labels: dict[str, str] = {}

    def directives(mark: re.Match[str]) -> str:
        """Turns a chain of calls and a line into a `.loc` for each, of which all but the first are inlined."""
        lines, inlined = [], ""
        for file, line, column, callee in json.loads(mark[1]):
            lines.append(f".loc {file} {line} {column}{inlined}")
            label = labels.setdefault(callee, f"$L__warpdbg_name{len(labels)}")
            inlined = f", function_name {label}, inlined_at {file} {line} {column}"
        return "\n".join(lines)

    ptx = re.sub(r"// warpdbg line (.*)", directives, ptx)
    names = (
        f"{label}:\n.b8 {', '.join(map(str, name.encode() + bytes(1)))}\n" for name, label in labels.items()
    )
    ptx += f"\n.section .debug_str\n{{\n{''.join(names)}}}\n"
    ptx = re.sub(r"(?s)(\.entry .*?\n\{\n)", rf"\1.loc 1 {first_line} 0\n", ptx, count=1)
    quoted = (
        "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
            for byte in file.encode(errors="surrogateescape")
        )
        for file in files
    )
    return ptx + "".join(f'\n.file {number} "{path}"' for number, path in enumerate(quoted, 1))


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        twin = json.load(file)
    ptx, shared_bytes = compile_ir(twin)
    ptx = with_statement_lines(ptx, twin["files"], twin["variables"][0]["lines"][0])
    print(with_variables(ptx, shared_bytes, twin["variables"]))


if __name__ == "__main__":
    main()
