"""From the final loop IR to LLVM IR, SPIR-V or MLIR."""
