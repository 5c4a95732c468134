"""The process that talks to the GPU. It is run as a script, and imports nothing of irlab.

A driver that meets a shader it dislikes may abort or fault, which here costs only this process.
It reads pickled requests from its standard input, and answers each with `(ok, value)`.
"""

from __future__ import annotations

import os
import pickle
import sys
from functools import lru_cache
from typing import Any

#: The feature that each SPIR-V capability needs.
_FEATURES = {"Int64": "shader-int64", "Float16": "shader-f16", "Float64": "shader-f64"}


class _Refusal(Exception):
    """Its arguments are the problem and the hint."""


@lru_cache(maxsize=1)
def _device() -> Any:
    try:
        import wgpu
    except ImportError:
        raise _Refusal("It needs the package wgpu.", "Install irlab[vulkan].") from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError as error:
        hint = "Install a Vulkan driver; Mesa's lavapipe needs no GPU."
        raise _Refusal(f"wgpu finds no device ({error}).", hint) from None
    features = [name for name in _FEATURES.values() if name in adapter.features]
    return adapter.request_device_sync(required_features=features, required_limits=adapter.limits)


@lru_cache(maxsize=8)
def _shader(code: bytes) -> Any:
    return _device().create_shader_module(code=code)


@lru_cache(maxsize=64)
def _pipeline(code: bytes, entry_point: str, written: tuple[bool, ...]) -> tuple[Any, Any]:
    device = _device()
    kinds = ["storage" if is_written else "read-only-storage" for is_written in written]
    layout = device.create_bind_group_layout(
        entries=[
            {"binding": binding, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for binding, kind in enumerate(kinds)
        ]
    )
    return layout, device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": _shader(code), "entry_point": entry_point},
    )


class _Server:
    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self.passes: list[tuple[Any, Any, tuple[int, ...]]] = []

    def describe(self) -> dict[str, Any]:
        device = _device()
        lacking = [name for name, feature in _FEATURES.items() if feature not in device.features]
        return {"name": device.adapter.info["device"], "limits": device.limits, "lacks": lacking}

    def load(self, code: bytes, buffers: list[bytes | int], dispatches: list[Any]) -> None:
        """Make ready for `run`. A buffer is given as its contents, or as its size in zeros."""
        device, usage = _device(), "STORAGE|COPY_SRC"
        for buffer in self.buffers:
            buffer.destroy()
        self.passes = []
        self.buffers = [
            device.create_buffer(size=data, usage=usage)
            if isinstance(data, int)
            else device.create_buffer_with_data(data=data, usage=usage)
            for data in buffers
        ]
        for entry_point, bindings, blocks in dispatches:
            layout, pipeline = _pipeline(code, entry_point, tuple(flag for _, flag in bindings))
            entries = [
                {"binding": binding, "resource": {"buffer": self.buffers[number]}}
                for binding, (number, _) in enumerate(bindings)
            ]
            group = device.create_bind_group(layout=layout, entries=entries)
            self.passes.append((pipeline, group, blocks))

    def run(self, repeats: int, wanted: list[int]) -> list[bytes]:
        """Run what was loaded, wait for it, and read the `wanted` buffers."""
        device = _device()
        encoder = device.create_command_encoder()
        commands = encoder.begin_compute_pass()
        for pipeline, group, blocks in self.passes * repeats:
            commands.set_pipeline(pipeline)
            commands.set_bind_group(0, group)
            commands.dispatch_workgroups(*blocks)
        commands.end()
        device.queue.submit([encoder.finish()])
        return [bytes(device.queue.read_buffer(self.buffers[number])) for number in wanted]


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a driver prints must not be taken for a reply
    server = _Server()
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = True, getattr(server, method)(*arguments)
        except _Refusal as refusal:
            reply = False, refusal.args
        except Exception as error:
            reply = False, (f"The driver refused it: {error}", "")
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
