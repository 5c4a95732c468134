"""Matrices in compressed sparse row form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irlab import te
from irlab.errors import DefinitionError
from irlab.ops._shapes import Extent, extents, require_tensor, shared_extent, single

__all__ = ["CSR", "csrmm", "placeholder"]


@dataclass(frozen=True, eq=False)
class CSR:
    """The three tensors of a sparse matrix, named and laid out as in SciPy."""

    data: te.Tensor
    indices: te.Tensor
    indptr: te.Tensor
    #: The number of columns, if it was declared.
    columns: Extent = None

    def __post_init__(self) -> None:
        for tensor in (self.data, self.indices, self.indptr):
            require_tensor("A CSR matrix", tensor, rank=1)
        for tensor in (self.indices, self.indptr):
            if not tensor.type.is_integer:
                raise DefinitionError(
                    f"{tensor.name} holds a CSR matrix's positions, but it is {tensor.dtype}.",
                    'Declare it as "int32". The order is data, indices, indptr.',
                )
        shared_extent("A CSR matrix", self.data, 0, self.indices, 0)

    @property
    def rows(self) -> Extent:
        """The number of rows."""
        return self.indptr.shape[0] - 1

    def _row_times(self, row: te.Expr, vector: Callable[[te.Expr], te.Expr]) -> te.Expr:
        entry = te.reduce_axis((self.indptr[row], self.indptr[row + 1]), name="entry")
        return te.sum(self.data[entry] * vector(self.indices[entry]), axis=entry)


def placeholder(
    shape: Sequence[Extent], nonzeros: Extent = None, dtype: object = "float32", name: str = "A"
) -> CSR:
    """A sparse input. Its `.data`, `.indices` and `.indptr` go in `args`."""
    if not isinstance(shape, list | tuple) or len(shape) != 2:
        raise DefinitionError(f"The sparse matrix {name} needs (rows, columns), not {shape!r}.")
    rows, columns = extents("sparse.placeholder", f"the shape of {name}", shape)
    count = te.size_var(f"{name}_nonzeros") if nonzeros is None else nonzeros
    return CSR(
        te.placeholder((count,), dtype, name=f"{name}_data"),
        te.placeholder((count,), "int32", name=f"{name}_indices"),
        te.placeholder((rows + 1,), "int32", name=f"{name}_indptr"),
        columns,
    )


def csrmm(a: CSR | Sequence[te.Tensor], b: te.Tensor, c: te.Tensor | None = None) -> te.Tensor:
    """`a @ b`, plus `c[row]` in each row. `a` is a `CSR`, or its (data, indices, indptr)."""
    if not isinstance(a, CSR) and not (isinstance(a, list | tuple) and len(a) == 3):
        raise DefinitionError(
            f"csrmm needs a sparse matrix first, not {a!r}.",
            "Give ops.sparse.placeholder(...), or the tensors (data, indices, indptr).",
        )
    matrix = a if isinstance(a, CSR) else CSR(*a)
    require_tensor("csrmm", b, rank=2)
    inner = matrix.columns, b.shape[0]
    problem = (
        f"matrix of {matrix.data.name} has {matrix.columns} columns, so {b.name} {b.shape} must "
        "have as many rows."
    )
    if all(isinstance(extent, int) for extent in inner) and inner[0] != inner[1]:
        raise DefinitionError(f"csrmm: the {problem}", f"Check the shapes, or transpose {b.name}.")
    # A symbol that only counts the columns is in no argument's shape, so no call could give it.
    is_known = isinstance(matrix.columns, int)
    product = single(
        (matrix.rows, b.shape[1]),
        lambda row, j: matrix._row_times(row, lambda column: b[column, j]),
        "csrmm",
        [(inner[0] == inner[1], f"The {problem}")] if is_known else [],
    )
    if c is None:
        return product
    require_tensor("csrmm", c, rank=1)
    shape = shared_extent("csrmm", product, 0, c, 0), b.shape[1]
    return single(shape, lambda row, j: product[row, j] + c[row], "csrmm_bias")
