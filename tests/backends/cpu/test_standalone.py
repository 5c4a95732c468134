"""C programs link the exported object and get NumPy's answer, here and under qemu."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from irlab import ir
from irlab.backends.cpu.standalone import artifacts
from irlab.ir import build as b
from irlab.targets import get_target
from tests.backends.cpu import handmade as hand
from tests.tools import need, need_cc

PROGRAM = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include "kernel.h"

int main(void) {
    enum { ROWS = 300, COLUMNS = 49 };
    static uint16_t x[ROWS * COLUMNS], y[ROWS * COLUMNS];
    static int32_t order[ROWS];
    if (!fread(x, sizeof x, 1, stdin) || !fread(order, sizeof order, 1, stdin)) return 10;
    if (irlab_exp(0.5f, x, order, y, ROWS, COLUMNS) != 0) return 11;
    fwrite(y, sizeof y, 1, stdout);
    if (irlab_exp(0.5f, x, order, y, -1, COLUMNS) != 1) return 12;
    order[ROWS - 1] = ROWS;
    if (irlab_exp(0.5f, x, order, y, ROWS, COLUMNS) != 2) return 13;
    if (irlab_exp(0.5f, x, order, y, ROWS, INT64_C(1) << 60) != 3) return 14;
    return 0;
}
"""


def busy_function():
    """y[i] = exp(sin(scale * x[order[i]])): float16, masks, threads, a check and heap storage."""
    rows, columns, scale = ir.Var("int"), ir.Var("m */"), ir.Var("scale", ir.FLOAT32)
    x, y = (hand.buffer(name, "float16", rows, columns) for name in ("x", "x"))
    order, row = hand.buffer("order", "int32", rows), hand.buffer("row", "float64", columns)
    source = ir.Var("source")

    def vectors(statement):
        def body(j):
            mask = ir.Binary("<", hand.ramp(b.mul(j, 8), 8), b.broadcast(columns, 8))
            yield statement(lambda i: hand.ramp(b.add(b.mul(i, columns), b.mul(j, 8)), 8), mask)

        return hand.loop("j", b.ceildiv(columns, 8), body)

    def first(at, mask):
        wide = ir.Cast(hand.load(x, at(source), mask), ir.FLOAT32.with_lanes(8))
        value = ir.Call("sin", (ir.Binary("*", wide, b.broadcast(scale, 8)),))
        return hand.store(row, at(0), ir.Cast(value, ir.FLOAT64.with_lanes(8)), mask)

    def body(i):
        def second(at, mask):
            value = ir.Call("exp", (hand.load(row, at(0), mask),))
            return hand.store(y, at(i), ir.Cast(value, ir.FLOAT16.with_lanes(8)), mask)

        yield ir.Allocate(row, "heap")
        yield ir.Let(source, ir.Cast(hand.load(order, i), ir.INDEX))
        yield ir.Check(b.less(source, rows), "bounds", ("order is out of range",))
        yield from (vectors(first), vectors(second))

    return hand.function([scale, x, order], [y], [hand.parallel("i", rows, body)], name="exp")


def write(target, folder):
    made = artifacts(busy_function(), get_target(target))
    for suffix, text in (("h", made.header), ("s", made.assembly), ("ll", made.llvm)):
        (folder / f"kernel.{suffix}").write_text(text)
    (folder / "kernel.o").write_bytes(made.object)
    (folder / "main.c").write_text(PROGRAM)


def link_and_check(folder, compiler, code, emulators=((),)):
    flags = ["-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run([*compiler, *flags, "main.c", code, "-o", "main"], cwd=folder, check=True)
    rng = np.random.default_rng(0)
    x, order = rng.normal(0, 9, (300, 49)).astype("float16"), rng.permutation(300).astype("int32")
    for emulator in emulators:
        command, data = [*emulator, folder / "main"], x.tobytes() + order.tobytes()
        done = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True)
        y = np.frombuffer(done.stdout, "float16").reshape(x.shape)
        np.testing.assert_allclose(y, np.exp(np.sin(0.5 * x[order].astype(float))), rtol=5e-4)


@hand.on_every_runnable_target
@pytest.mark.parametrize("code", ["kernel.o", "kernel.s"])
def test_a_c_program_links_the_kernel(target, code, tmp_path):
    write(target, tmp_path)
    link_and_check(tmp_path, [need_cc()], code)


def test_a_cpp_program_can_too_and_llvm_compiles_the_ir(tmp_path):
    write("host", tmp_path)
    llc = [need("llc-22"), "-filetype=obj", "-relocation-model=pic", "kernel.ll", "-o", "other.o"]
    subprocess.run(llc, cwd=tmp_path, check=True)
    link_and_check(tmp_path, [need("g++")], "other.o")


@pytest.mark.parametrize("code", ["kernel.o", "kernel.s"])
@pytest.mark.parametrize(
    ("target", "cpus"),
    [
        ("arm-neon", ["cortex-a53"]),
        ("arm-sve", [f"max,sve-default-vector-length={size}" for size in (16, 32, 64)]),
    ],
)
def test_arm_objects_run_at_any_vector_length(target, cpus, code, tmp_path):
    write(target, tmp_path)
    emulators = [(need("qemu-aarch64"), "-cpu", cpu) for cpu in cpus]
    link_and_check(tmp_path, [need("aarch64-linux-gnu-gcc"), "-static"], code, emulators)


@pytest.mark.parametrize(
    ("target", "masked"),
    [
        ("x86-sse2", "movmsk"),
        ("x86-avx2", "vmaskmovpd"),
        ("x86-avx512", "{%k1}"),
        ("arm-neon", "tbnz"),
        ("arm-sve", "/z, ["),
        ("riscv-v", "v0.t"),
        ("wasm-simd", "br_if"),
    ],
)
def test_every_target_gives_the_same_files_each_time(target, masked):
    first, second = (artifacts(busy_function(), get_target(target)) for _ in range(2))
    assert replace(first, sizes=()) == replace(second, sizes=())
    assert b"irlab_exp" in first.object
    assert masked in first.assembly


def test_constant_shapes_need_only_the_pointers():
    x, y = hand.buffer("A", "float32", 4), hand.buffer("B", "bool", 4)
    made = artifacts(hand.function([x], [y], [], name="my kernel"), get_target())
    assert "int32_t my_kernel(const float *A, bool *B);" in made.header
    assert (made.symbol, made.sizes, made.undefined) == ("my_kernel", (), ())
