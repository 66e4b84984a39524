"""Prepares the twin of a Triton kernel, at its first launch.

Triton's own front end translates the kernel again, and after each assignment stores the value to shared
memory. That keeps every variable, in the source's order, whatever the optimiser does later. The result
goes to warpdbg's cache, and `compile_twin.py` makes PTX of it if a user asks for the variables.
"""

import ast
import functools
import hashlib
import json
import math
import os
import sys
import threading
from types import FrameType
from typing import Any

import triton
import triton.language as tl
from triton.compiler import code_generator
from triton.compiler.compiler import ASTSource, CompiledKernel, make_backend

from . import sites

KNOWN_VERSION = "3.6."
LINE_MARK = "// warpdbg line"
C_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "int1": "bool",
    "fp16": "__half",
    "bf16": "__nv_bfloat16",
    "fp32": "float",
    "fp64": "double",
    "fp8e4nv": "__nv_fp8_e4m3",
    "fp8e5": "__nv_fp8_e5m2",
}
# By the size of a value, the constraint of the register that holds it.
REGISTERS = {1: "h", 2: "h", 4: "r", 8: "l"}
translating = threading.Lock()


def c_type(dtype: Any) -> str | None:
    if not dtype.is_ptr():
        return C_TYPES.get(dtype.name)
    return None if dtype.element_ty.is_block() else C_TYPES.get(dtype.element_ty.name, "void") + " *"


def parameters_of(kernel: Any) -> list[dict[str, Any]]:
    """Returns the parameters that the kernel's code has. A descriptor is several, and a constant none."""

    def flatten(name: str, written: Any) -> list[tuple[str, str | None]]:
        if isinstance(written, tuple):
            return [part for at, item in enumerate(written) for part in flatten(f"{name}[{at}]", item)]
        if written.startswith("tensordesc"):
            axes = range(written.count(",") + 1)
            return [
                (name, None),
                *((f"{name}_shape{at}", "int32_t") for at in axes),
                *((f"{name}_stride{at}", "int64_t") for at in axes),
            ]
        return [] if written == "constexpr" else [(name, c_type(tl.str_to_ty(written, None)))]

    own = [part for name, written in kernel.src.signature.items() for part in flatten(name, written)]
    return [
        {"name": name, "type": ty}
        for name, ty in [*own, ("global_scratch", "void *"), ("profile_scratch", "void *")]
    ]


def assigned_names(node: ast.AST) -> list[str]:
    names = (
        it.id if isinstance(it, ast.Name) else it.arg
        for it in ast.walk(node)
        if isinstance(it, ast.arg) or (isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store))
    )
    return list(dict.fromkeys(names))


class CallChain:
    """The calls that lead to a function of the user's. Triton translates the function anew for each chain."""

    def __init__(self, calls: list[tuple[int, int, int, str]]) -> None:
        # Outermost first: the file's number, the line and the column of a call, and the name of its callee.
        self.calls = calls

    def mangle(self) -> str:
        return "".join(f"_{file}_{line}_{column}" for file, line, column, _ in self.calls)

    def initialize_callee(self, *_: object) -> None:
        """Triton asks this of every caller's context."""


def translate(kernel: Any, options: Any) -> dict[str, Any]:
    """Returns the twin's Triton IR, the variables that it keeps, and the files that its lines are in."""
    original, this_thread = code_generator.CodeGenerator, threading.get_ident()
    variables: dict[tuple[str, int, str], dict[str, Any]] = {}
    files: dict[str, int] = {}
    # A function that a reduction applies runs in some threads only, and must have no barrier.
    builtin_depth = 0

    class Generator(original):  # type: ignore[misc, valid-type]
        def call_Function(self, node: ast.expr, function: Any, *others: Any) -> Any:
            nonlocal builtin_depth
            is_builtin = not isinstance(function, triton.JITFunction)
            builtin_depth += is_builtin
            outer: Any = self.caller_context  # type: ignore[has-type]
            if self.is_marked():
                call = (self.file_number(), self.begin_line + node.lineno, node.col_offset + 1)
                self.caller_context = (
                    outer if is_builtin else CallChain([*self.calls(), (*call, function.__name__)])
                )
            try:
                return super().call_Function(node, function, *others)
            finally:
                builtin_depth -= is_builtin
                self.caller_context = outer

        def is_marked(self) -> bool:
            is_users = sites.owner(self.file_name) != sites.FRAMEWORK
            return is_users and not builtin_depth and threading.get_ident() == this_thread

        def file_number(self) -> int:
            return files.setdefault(self.file_name, len(files) + 1)

        def calls(self) -> list[tuple[int, int, int, str]]:
            return self.caller_context.calls if self.caller_context else []

        def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
            self.definition = node
            # Each block's statements, with what is assigned as the block begins.
            self.heads = {
                id(it.body): it for it in ast.walk(node) if isinstance(it, (ast.For, ast.FunctionDef))
            }
            return super().visit_FunctionDef(node)

        def visit_compound_statement(self, statements: list[ast.stmt]) -> None:
            if not self.is_marked():
                super().visit_compound_statement(statements)
                return
            if head := self.heads.get(id(statements)):
                self.mark_line(head)
                self.keep(assigned_names(head if isinstance(head, ast.FunctionDef) else head.target))
            for statement in statements:
                if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                    continue
                self.mark_line(statement)
                self.visit(statement)
                if isinstance(statement, ast.Return):
                    break
                if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
                    self.keep(assigned_names(statement), after=statement)

        def assemble(self, text: str, constraints: str = "", operands: tuple[Any, ...] = ()) -> None:
            tl.inline_asm_elementwise(
                text, "=r" + constraints, operands, tl.int32, False, 1, _semantic=self.semantic
            )

        def mark_line(self, node: ast.stmt) -> None:
            chain = [*self.calls(), (self.file_number(), self.begin_line + node.lineno, 0, "")]
            self.assemble(f"{LINE_MARK} {json.dumps(chain)}\nmov.b32 $0, 0;")

        def keep(self, names: list[str], after: ast.stmt | None = None) -> None:
            """Stores variables between two barriers, so that a thread sees whole tiles of one moment."""
            if after and any(
                isinstance(it, ast.Call) and isinstance(it.func, ast.Name) for it in ast.walk(after)
            ):
                # A function of the user's has had lines of its own.
                self.mark_line(after)
            self.semantic.debug_barrier()
            for name in names:
                lines = [
                    self.begin_line + line
                    for line in (self.definition.lineno, self.definition.end_lineno or 0)
                ]
                new = {
                    "name": name,
                    "file": self.file_name,
                    "lines": lines,
                    "choice": f"warpdbg_choice{len(variables)}",
                    "forms": [],
                }
                variable = variables.setdefault((self.file_name, self.begin_line, name), new)
                choice = self.store(variable, self.lscope[name]) if name in self.lscope else 0
                self.assemble(f"st.shared.b32 [{variable['choice']}], {choice};")
            self.semantic.debug_barrier()

        def store(self, variable: dict[str, Any], value: Any) -> int:
            """Stores a value, and returns the number of its form among the variable's, or -1 if it can have none."""
            semantic, value = (
                self.semantic,
                getattr(value, "value", value) if isinstance(value, tl.constexpr) else value,
            )
            if isinstance(value, (bool, int, float)):
                value = (
                    semantic.scalar_constant(value, tl.float64)
                    if isinstance(value, float)
                    else semantic.to_tensor(value)
                )
            if not isinstance(value, tl.tensor) or not (ty := c_type(value.dtype)):
                return -1
            shape = [int(length) for length in value.shape]
            if value.dtype.is_ptr() or value.dtype.is_int1():
                value = semantic.cast(value, tl.int64 if value.dtype.is_ptr() else tl.int8)
            size = value.dtype.primitive_bitwidth // 8
            value = semantic.bitcast(value, tl.core.get_int_dtype(8 * size, True))
            value = semantic.cast(value, tl.int16) if size == 1 else value
            known = [(form["type"], form["shape"]) for form in variable["forms"]]
            number = [*known, (ty, shape)].index((ty, shape)) + 1
            symbol = f"{variable['choice']}_form{number}"
            variable["forms"] += [
                {"symbol": symbol, "type": ty, "shape": shape, "bytes": size * math.prod(shape)}
            ][: number - len(known)]
            offsets = semantic.full(shape, 0, tl.int32)
            for axis, length in enumerate(shape):
                steps = semantic.mul(semantic.arange(0, length), size * math.prod(shape[axis + 1 :]), False)
                for other in (other for other in range(len(shape)) if other != axis):
                    steps = semantic.expand_dims(steps, other)
                offsets = semantic.add(offsets, steps, False)
            text = f"mov.b32 $0, {symbol}; add.s32 $0, $0, $1; st.shared.b{8 * size} [$0], $2;"
            # The public function would convert both operands to one type.
            result = offsets.type.to_ir(self.builder)
            self.builder.create_inline_asm(
                text, f"=&r,r,{REGISTERS[size]}", [offsets.handle, value.handle], [result], False, 1
            )
            return number

    backend, context = make_backend(kernel.metadata.target), triton._C.libtriton.ir.context()
    triton._C.libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    parsed = backend.parse_options(options)
    with translating:
        code_generator.CodeGenerator = Generator
        try:
            module = kernel.src.make_ir(
                kernel.metadata.target,
                parsed,
                backend.get_codegen_implementation(parsed),
                backend.get_module_map(),
                context,
            )
        finally:
            code_generator.CodeGenerator = original
    return {"ir": str(module), "variables": list(variables.values()), "files": list(files)}


def write_twin(kernel: Any) -> str:
    """Puts a kernel's twin into the cache, unless it is there, and returns its key."""
    with open(__file__, "rb") as this_file:
        key = hashlib.sha256(
            this_file.read()
            + repr((kernel.hash, kernel.src.fn.fn.__code__.co_filename, sys.executable)).encode()
        ).hexdigest()
    folder = os.environ["WARPDBG_TWIN_FOLDER"]
    path = os.path.join(folder, f"{key}.json")
    if os.path.exists(path):
        os.utime(path)
        return key
    options = kernel.metadata._asdict() | {"num_stages": 1, "extern_libs": dict(kernel.metadata.extern_libs)}
    twin = translate(kernel, options)
    places = {"python": sys.executable, "packages": os.path.dirname(os.path.dirname(triton.__file__))}
    os.makedirs(folder, mode=0o700, exist_ok=True)
    with open(f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
        json.dump(twin | places | {"options": options}, file, default=vars)
    os.replace(file.name, path)
    return key


@functools.lru_cache(maxsize=1024)
def describe_kernel(kernel: Any) -> dict[str, Any]:
    if not triton.__version__.startswith(KNOWN_VERSION):
        return {
            "twin": {"missing": f"it is from Triton {triton.__version__}, and warpdbg knows {KNOWN_VERSION}x"}
        }
    if type(kernel.src) is not ASTSource:
        return {"twin": {"missing": "it is not written in Triton's own language"}}
    try:
        twin = {"key": write_twin(kernel)}
    except Exception as error:
        twin = {"missing": f"Triton has refused it ({error.__cause__ or error!r})"}
    return {"parameters": parameters_of(kernel), "twin": twin}


def describe_launch(frames: list[tuple[FrameType, list[tuple[str, Any]]]]) -> dict[str, Any]:
    """Describes the kernel that the innermost frames are launching, if those are Triton's."""
    for frame, variables in frames:
        if not frame.f_globals.get("__name__", "").startswith("triton."):
            break
        for _, value in variables:
            if isinstance(value, CompiledKernel):
                return describe_kernel(value)
    return {}
