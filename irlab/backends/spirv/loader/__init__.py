"""Running a SPIR-V module on a Vulkan device, in a process of its own."""
