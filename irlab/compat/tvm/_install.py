"""Making `import tvm` and `import topi` give this layer."""

from __future__ import annotations

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from irlab.compat.tvm._passes import PassContext, build_config
from irlab.compat.tvm._scope import Absent

_ROOTS = ("tvm", "topi")
#: Files of TVM's that scripts import from. Their packages hold the same names, and stand for them.
_FILES = {
    "driver": ("build_module",),
    "te": ("operation",),
    "tir": ("op", "buffer"),
    "topi": ("broadcast", "math", "reduction", "tensor", "transform"),
    "topi.nn": ("depthwise_conv2d", "elemwise", "pooling"),
    **dict.fromkeys(("topi.x86", "topi.generic"), ("injective", "nn", "pooling", "reduction")),
}
#: Relay is absent, but for its names for a pass context, which te scripts enter too.
_CONTEXTS = {"build_config": build_config, "PassContext": PassContext}


def _absent(name: str) -> ModuleType:
    module = Absent(name)
    if name in ("tvm.relay", "tvm.relay.transform", "tvm.relay.build_module"):
        vars(module).update(_CONTEXTS)
    if name == "tvm.relay":
        vars(module).update({x: _absent(f"{name}.{x}") for x in ("transform", "build_module")})
    return module


def _classic_name(name: str) -> str:
    """`from tvm import relay` asks for a module under this package's own name."""
    return name.removeprefix("irlab.compat.")


class _AbsentModules(MetaPathFinder, Loader):
    """Lets `import tvm.relay` pass, so that the error comes only if the script uses it."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        is_ours = _classic_name(fullname).partition(".")[0] in _ROOTS
        return ModuleSpec(fullname, self) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _absent(_classic_name(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        pass


_FINDER = _AbsentModules()


def install_as_tvm(tvm: ModuleType) -> None:
    """Make `import tvm` give this package, and `import topi` its `topi`."""
    for name in [name for name in sys.modules if name.partition(".")[0] in _ROOTS]:
        del sys.modules[name]
    _register("tvm", tvm)
    _register("topi", tvm.topi)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _register(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    vars(module).setdefault("__path__", [])  # only a package can have modules inside it
    package = name.removeprefix("tvm.")
    for file in _FILES.get(package, ()):
        sys.modules[f"{name}.{file}"] = vars(module)[file] = module
    for member in module.__all__:
        if isinstance(inner := getattr(module, member), ModuleType):
            _register(f"{name}.{member}", inner)
        elif package.startswith("topi"):
            # TOPI has `nn.pad` in a file nn/pad.py. Importing that must not replace the function.
            sys.modules[f"{name}.{member}"] = module
