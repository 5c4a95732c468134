"""A pytest plugin for Arm Linux: irlab compiles Mach-O objects, and loads and runs those.

The two systems pass arguments alike, as long as no function is variadic or takes over eight
narrow ones. Use it as `pytest -p tests.platforms.as_on_a_mac`.
"""

import functools

import llvmlite.binding as llvm
import pytest

TRIPLE = "arm64-apple-darwin23.0.0"
MACH_O = bytes.fromhex("cffaedfe")


@pytest.fixture(scope="session", autouse=True)
def loads_only_mach_o():
    loaded, add = [], llvm.JITLibraryBuilder.add_object_img
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            llvm.JITLibraryBuilder,
            "add_object_img",
            lambda builder, code: loaded.append(code[:4]) or add(builder, code),
        )
        yield
    assert set(loaded) == {MACH_O}


def pytest_configure():
    llvm.initialize_all_targets()
    mac = llvm.Target.from_triple(TRIPLE).create_target_machine(codemodel="small", reloc="pic")
    llvm.get_process_triple = lambda: TRIPLE
    # Told whose objects they are, the JIT puts `_` before every name, as Apple's compilers do.
    llvm.create_lljit_compiler = functools.partial(llvm.create_lljit_compiler, mac)
