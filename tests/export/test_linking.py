"""Exported kernels inside other people's programs: their names, their threads, and unloading."""

import ctypes
import re
import subprocess
import sys

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.backends.cpu import platform
from irlab.backends.cpu.c_names import c_name, parameter_name
from irlab.backends.cpu.standalone import artifacts
from tests.tools import need, need_cc

N = 1 << 16
HEADERS = "assert ctype errno fenv float inttypes limits locale math setjmp signal stdarg stddef"
HEADERS += " stdint stdio stdlib string time wchar wctype pthread unistd"
INCLUDES = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
with_glibc = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux, or its C library")


def doubling(name, source="A", target="host"):
    A = te.placeholder((N,), name=source)
    B = te.compute((N,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    low = irlab.lower(s, [A, B], name=name, target=target)
    return artifacts(low.function, low.target)


def link(folder, kernels, *options):
    for number, made in enumerate(kernels):
        (folder / f"k{number}.o").write_bytes(made.object)
    objects = [f"k{number}.o" for number in range(len(kernels))]
    subprocess.run([need_cc(), *options, *objects, "-pthread", "-lm"], cwd=folder, check=True)


@with_glibc
def test_a_kernel_may_have_the_name_of_anything_in_the_thread_pool(tmp_path):
    names = sorted(
        set(re.findall(r"@(\w+)\b(?!\.)", platform.exported_pool(irlab.get_target())[1]))
    )
    assert {"next", "task", "worker", "getenv", "atexit"} < set(names)
    kernels = [doubling(name) for name in names]
    link(tmp_path, kernels, "-shared", "-o", "all.so")
    library, a = ctypes.CDLL(str(tmp_path / "all.so")), np.arange(N, dtype="float32")
    for made in kernels:
        b = np.zeros_like(a)
        assert library[made.symbol](a.ctypes, b.ctypes) == 0
        assert (b == 2 * a).all(), made.symbol
    assert doubling("next").symbol == "next"


def test_a_kernel_may_have_the_name_of_a_helper_in_an_externs_text():
    text = """
        define i32 @helper() { ret i32 7 }
        define i32 @seven() { %x = call i32 @helper()  ret i32 %x }"""
    B = te.compute((1,), lambda i: te.call_extern("int32", "seven"), name="B")
    low = irlab.lower(te.create_schedule(B.op), [B], name="helper", externs={"seven": text})
    made = artifacts(low.function, low.target, low.externs)
    assert re.search(rf"^define (noundef )?i32 @{made.symbol}\(", made.llvm, re.MULTILINE)


@with_glibc
@pytest.mark.parametrize(
    ("compiler", "language", "more"),
    [("gcc", "c", "complex.h tgmath.h stdatomic.h iso646.h"), ("g++", "c++", "cmath vector")],
)
def test_no_word_of_the_systems_headers_can_break_a_prototype(compiler, language, more):
    includes = INCLUDES + "".join(f"#include <{name}>\n" for name in more.split())

    def run(source, *options):
        command = [need(compiler), "-x", language, *options, "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True)

    words = sorted(set(re.findall(r"\b[A-Za-z]\w*", run(includes, "-E", "-P", "-dD").stdout)))
    assert {"ldexp", "M_PI", "EDOM"} < set(words)
    prototypes = [f"int32_t {c_name(x, ())}(const float *{parameter_name(x)});" for x in words]
    body = "\n".join(prototypes)
    done = run(
        includes + (f'extern "C" {{ {body} }}' if "+" in language else body), "-fsyntax-only"
    )
    assert not done.returncode and not done.stderr, re.findall(
        r"(?:error|warning): (.*)", done.stderr
    )


def test_ordinary_names_stay_and_awkward_ones_change():
    assert [c_name(x, ()) for x in ("FFT", "step", "std", "ldexp")] == [
        *("FFT", "step", "irlab_std", "irlab_ldexp")
    ]
    assert "int32_t f(const float *argM_PI_, float *B);" in doubling("f", source="M_PI").header
    assert c_name("exp", taken=["irlab_exp"]) == "irlab_exp_1"


LOADER = """
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
static float a[1 << 16] = {3}, b[1 << 16];

static int threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

int main(void) {
    const char *names[] = {"first", "second"};
    for (int round = 0; round < 20; round++) {
        void *library = dlopen("./both.so", RTLD_NOW);
        for (int n = 0; n < 2; n++) {
            b[0] = 0;
            if (((int (*)(float *, float *))dlsym(library, names[n]))(a, b) || b[0] != 6) return 1;
        }
        printf("%d ", threads());
        if (round % 2) usleep(20000);  /* the workers are asleep, or else still spinning */
        dlclose(library);
        for (int tries = 0; tries < 5000 && threads() > 1; tries++) usleep(1000);
        printf("%d\\n", threads());
    }
}
"""


@with_glibc
def test_kernels_share_one_pool_which_ends_when_their_library_is_unloaded(tmp_path):
    link(tmp_path, [doubling("first"), doubling("second")], "-shared", "-o", "both.so")
    (tmp_path / "loader.c").write_text(LOADER, "utf-8")
    subprocess.run([need_cc(), "loader.c", "-ldl"], cwd=tmp_path, check=True)
    threads = {"IRLAB_NUM_THREADS": "4"}
    counts = subprocess.check_output(["./a.out"], cwd=tmp_path, env=threads, text=True, timeout=200)
    assert counts.splitlines() == ["4 1"] * 20


@pytest.mark.parametrize("target", ["host", "x86-avx512", "llvm -mcpu=haswell -mattr=+avx512fp16"])
def test_the_header_lists_every_instruction_set_that_the_object_may_use(target):
    made = doubling("f", target=target)
    allowed = re.search(r'"target-features"="(.*?)"', made.llvm)[1]
    listed = re.search(r"LLVM's names:(.*?)\.\n \*\n", made.header, re.DOTALL)[1]
    assert set(re.findall(r"[\w.-]+", listed)) == set(re.findall(r"\+([\w.-]+)", allowed))
