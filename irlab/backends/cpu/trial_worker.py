"""Compiling LLVM IR only to see whether LLVM survives it. A `Worker` runs this file."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class Invalid(Exception):
    pass


def compile_text(text: str, triple: str, options: dict[str, Any]) -> None:
    machine = llvm.Target.from_triple(triple).create_target_machine(**options)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module._owned = True  # its context frees it
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise Invalid(error) from None
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    intrinsics = [each.name for each in module.functions if each.name.startswith("llvm.")]
    code = machine.emit_object(module)
    for name in intrinsics:
        if name.encode() in code:  # it was left for the linker to find
            raise LookupError(f"LLVM has no intrinsic {name}.")
