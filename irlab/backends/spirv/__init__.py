"""SPIR-V for Vulkan, written word by word: one compute entry point for each dispatch."""

from irlab.backends.spirv.kernel import Shader, emit_shader

__all__ = ["Shader", "emit_shader"]
