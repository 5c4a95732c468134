"""Talking to the GPU. A `Worker` runs this file, since a driver may abort on a shader."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import wgpu

#: The feature that each SPIR-V capability needs.
_FEATURES = {"Int64": "shader-int64", "Float16": "shader-f16", "Float64": "shader-f64"}


#: What `load` made ready for `run`.
_buffers: list[Any] = []
_passes: list[tuple[Any, Any, tuple[int, ...]]] = []


class NoDevice(Exception):
    pass


@lru_cache(maxsize=1)
def _device() -> Any:
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError as error:
        raise NoDevice(error) from None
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


def describe() -> dict[str, Any]:
    device = _device()
    lacking = [name for name, feature in _FEATURES.items() if feature not in device.features]
    return {"name": device.adapter.info["device"], "limits": device.limits, "lacks": lacking}


def load(code: bytes, buffers: list[bytes | int], dispatches: list[Any]) -> None:
    """Make ready for `run`. A buffer is given as its contents, or as its size in zeros."""
    device, usage = _device(), "STORAGE|COPY_SRC"
    for buffer in _buffers:
        buffer.destroy()
    _passes.clear()
    _buffers[:] = [
        device.create_buffer(size=data, usage=usage)
        if isinstance(data, int)
        else device.create_buffer_with_data(data=data, usage=usage)
        for data in buffers
    ]
    for entry_point, bindings, blocks in dispatches:
        layout, pipeline = _pipeline(code, entry_point, tuple(flag for _, flag in bindings))
        entries = [
            {"binding": binding, "resource": {"buffer": _buffers[number]}}
            for binding, (number, _) in enumerate(bindings)
        ]
        group = device.create_bind_group(layout=layout, entries=entries)
        _passes.append((pipeline, group, blocks))


def run(repeats: int, wanted: list[int]) -> list[bytes]:
    """Run what was loaded, wait for it, and read the `wanted` buffers."""
    device = _device()
    encoder = device.create_command_encoder()
    commands = encoder.begin_compute_pass()
    for pipeline, group, blocks in _passes * repeats:
        commands.set_pipeline(pipeline)
        commands.set_bind_group(0, group)
        commands.dispatch_workgroups(*blocks)
    commands.end()
    device.queue.submit([encoder.finish()])
    return [bytes(device.queue.read_buffer(_buffers[number])) for number in wanted]
