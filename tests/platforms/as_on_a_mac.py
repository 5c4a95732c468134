"""A pytest plugin for Arm Linux: irlab compiles Mach-O objects, and loads and runs those.

The two systems pass arguments alike, as long as no function is variadic or takes over eight
narrow ones. Use it as `pytest -p tests.platforms.as_on_a_mac`.
"""

import contextlib
import ctypes
import re

import llvmlite.binding as llvm
import pytest

from irlab.backends.cpu.loader import jit

MACH_O = bytes.fromhex("cffaedfe")
loaded = []


class AppleLibrary(jit.Library):
    """Mach-O has `_` before every name. On a Mac the JIT sees to that, but on Linux we must."""

    def __init__(self, code, exports, imports, owners=None):
        loaded.append(code[:4])
        imports = dict(imports)
        for name in set(re.findall(rb"(?<=\0_)\w+(?=\0)", code)):
            if name.decode() not in (*imports, *exports):
                with contextlib.suppress(AttributeError):  # then it is one of the object's own
                    imports[name.decode()] = jit.address_of(ctypes.CDLL(None)[name.decode()])
        prefixed = {f"_{name}": address for name, address in imports.items()}
        super().__init__(code, [f"_{name}" for name in exports], prefixed, owners)

    def address(self, symbol):
        return super().address(f"_{symbol}")


def pytest_configure():
    llvm.get_process_triple = lambda: "arm64-apple-darwin23.0.0"
    jit.Library = AppleLibrary


@pytest.fixture(scope="session", autouse=True)
def loads_only_mach_o():
    yield
    assert set(loaded) == {MACH_O}
