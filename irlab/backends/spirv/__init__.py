"""SPIR-V for Vulkan, written word by word: one compute entry point for each dispatch."""
