"""The kernel that `build` returns for the target "spirv"."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from irlab.backends.spirv import Shader, emit_shader
from irlab.backends.spirv.loader.vulkan import Launch
from irlab.driver.kernel import Kernel
from irlab.errors import TargetError
from irlab.runtime.arguments import Bound, bind
from irlab.runtime.timing import Repeater


class GpuKernel(Kernel):
    """A SPIR-V module for Vulkan. Calling it needs `wgpu` and a device; reading it does not."""

    @property
    def spirv(self) -> bytes:
        """The module, as a `.spv` file holds it."""
        return self._shader.binary

    @property
    def launch(self) -> dict[str, Any]:
        """The module's entry points, grids and bindings, as data that JSON can hold."""
        return self._shader.launch()

    @cached_property
    def asm(self) -> str:
        """The module as text, which `spirv-as` turns back into `spirv`."""
        return self._shader.module.text()

    @cached_property
    def llvm(self) -> str:
        """There is none: this raises `TargetError`."""
        raise TargetError("A SPIR-V kernel is not made through LLVM.", "Read kernel.asm.")

    def _compile(self) -> Callable[..., Any]:
        self._shader = emit_shader(self.lowering.function)
        return partial(_call, self._shader)

    def _repeater(self, bound: Bound) -> Repeater:
        launch = Launch(self._shader, bound)
        launch.repeat(0)  # starting the device and copying to it are not the kernel's time

        def run(times: int) -> None:
            if self._shader.entries:
                launch.repeat(times)
            else:  # one request takes no longer for more of nothing, so calibration would not end
                for _ in range(times):
                    launch.repeat(1)

        return run


def _call(shader: Shader, *values: object) -> Any:
    bound = bind(shader.function, values)
    Launch(shader, bound).run()
    return bound.result
