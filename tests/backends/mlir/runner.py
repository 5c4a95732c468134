"""Runs MLIR text on NumPy arrays with MLIR's own tools, many calls to a process."""

import re
import subprocess
from pathlib import Path

import numpy as np

from tests.tools import need

TO_LLVM = """--one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops
--scf-forall-to-for --convert-vector-to-scf --expand-strided-metadata --lower-affine
--convert-scf-to-cf --convert-vector-to-llvm --convert-math-to-llvm --convert-math-to-libm
--convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts""".split()  # noqa: SIM905


def opt(text, *passes):
    done = subprocess.run(
        [need("mlir-opt-22"), *passes], input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def element(dtype):
    return f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"


class Aborted(Exception):
    """The program stopped at an assertion."""


class Program:
    """Calls of the function `main` in `text`. `run` gives the arrays that they showed."""

    def __init__(self, text):
        self.text = text
        signature = re.search(r"func\.func @main\((.*?)\)(?: -> \(?(.*?)\)?)? \{\n", text)
        self.params = [part.split(": ", 1)[1] for part in re.split(r", (?=%)", signature[1])]
        self.results = re.findall(r"tensor<.*?>", signature[2] or "")
        self.globals, self.lines, self.shown = [], [], []

    def op(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def memory(self, flat):
        """A global that starts as a copy of `flat`."""
        name, type = f"@g{len(self.globals)}", f"memref<{flat.size}x{element(flat.dtype)}>"
        data = f'dense<"0x{flat.tobytes().hex()}">'
        self.globals.append(f'memref.global "private" {name} : {type} = {data}')
        return self.op(f"memref.get_global {name} : {type}"), type

    def argument(self, value, type):
        """The argument's name, and for a memref what shows its memory after the call."""
        if not type.startswith(("memref", "tensor")):
            if type[0] == "f":
                value = "0x" + np.array(value, f">f{int(type[1:]) // 8}").tobytes().hex()
            return self.op(
                f"arith.constant {value if type[0] == 'f' else int(value)} : {type}"
            ), None
        if type.startswith("tensor"):
            shape = "".join(f"{n}x" for n in value.shape)
            kind = "i1" if value.dtype == bool else element(value.dtype)
            data = str(value.tolist()).lower() if kind == "i1" else f'"0x{value.tobytes().hex()}"'
            exact = f"tensor<{shape}{kind}>"
            constant = self.op(f"arith.constant dense<{data if value.size else ''}> : {exact}")
            return self.op(f"tensor.cast {constant} : {exact} to {type}"), None
        strides = [stride // value.itemsize for stride in value.strides]
        reaches = [max(n - 1, 0) * stride for n, stride in zip(value.shape, strides, strict=True)]
        offset = -sum(min(reach, 0) for reach in reaches)
        flat = np.zeros(sum(map(abs, reaches)) + 1, value.dtype)

        def view(flat):
            return np.lib.stride_tricks.as_strided(flat[offset:], value.shape, value.strides)

        view(flat)[...] = value
        name, flat_type = self.memory(flat)
        shape = "".join(f"{n}x" for n in value.shape)
        numbers = [self.op(f"arith.constant {n} : index") for n in (offset, *strides)]
        layout = f"strided<[{', '.join('?' * value.ndim)}], offset: ?>"
        exact = f"memref<{shape}{element(value.dtype)}, {layout}>"
        strided = self.op(
            f"memref.reinterpret_cast {name} to offset: [{numbers[0]}], sizes: {list(value.shape)},"
            f" strides: [{', '.join(numbers[1:])}] : {flat_type} to {exact}"
        )
        cast = self.op(f"memref.cast {strided} : {exact} to {type}")
        return cast, (name, flat_type, flat, view)

    def show(self, name, type, like, view=lambda array: array):
        """Have the program write a compact memref's bytes to its standard output."""
        address = self.op(f"memref.extract_aligned_pointer_as_index {name} : {type} -> index")
        size = self.op(f"arith.constant {like.nbytes} : index")
        self.op(f"func.call @write(%stdout, {address}, {size}) : (i32, index, index) -> index")
        self.shown.append((like, view))

    def call(self, *values, show=(-1,), returns=()):
        """`show` numbers the memrefs to show; `returns` has an array like each returned tensor."""
        arguments = [self.argument(*pair) for pair in zip(values, self.params, strict=True)]
        names, group = ", ".join(name for name, _ in arguments), f"%r{len(self.lines)}"
        left = f"{group}:{len(self.results)} = " if self.results else ""
        signature = f"({', '.join(self.params)}) -> ({', '.join(self.results)})"
        self.lines.append(f"{left}func.call @main({names}) : {signature}")
        for position in () if self.results else show:
            self.show(*arguments[position][1])
        for position, (type, like) in enumerate(zip(self.results, returns, strict=True)):
            memref = type.replace("tensor", "memref")
            buffer = self.op(f"bufferization.to_buffer {group}#{position} : {type} to {memref}")
            self.show(buffer, memref, like)
        return self

    def run(self, *libraries):
        start = ["func.func @run() {", "%stdout = arith.constant 1 : i32"]
        declared = "func.func private @write(i32, index, index) -> index"
        added = [declared, *self.globals, *start, *self.lines, "return", "}", "}"]
        llvm = opt(self.text.rstrip().removesuffix("}") + "\n".join(added), *TO_LLVM)
        runner = Path(need("mlir-runner-22")).resolve()
        found = sorted(runner.parent.parent.glob("lib/libmlir_c_runner_utils.so*"))[:1]
        shared = f"--shared-libs={','.join(map(str, [*found, *libraries]))}"
        command = [runner, "-e", "run", "--entry-point-result=void", shared]
        done = subprocess.run(command, input=llvm.encode(), capture_output=True, check=False)
        if done.returncode == -6:
            raise Aborted(done.stderr.decode(errors="replace")[:3000])
        assert done.returncode == 0, done.stderr.decode(errors="replace")[:3000]
        arrays, position = [], 0
        for like, view in self.shown:
            data = np.frombuffer(done.stdout, like.dtype, like.size, position)
            arrays.append(view(data.reshape(like.shape)))
            position += like.nbytes
        assert position == len(done.stdout)
        return arrays
