"""MLIR text: the final IR, the definition as `linalg`, and reduction tiling as a script."""

from irlab.backends.mlir.linalg import to_linalg
from irlab.backends.mlir.loops import function_to_mlir
from irlab.backends.mlir.transform import to_transform

__all__ = ["function_to_mlir", "to_linalg", "to_transform"]
