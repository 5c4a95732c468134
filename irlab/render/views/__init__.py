"""Every view, in the order of the tabs."""

from irlab.render.views import assembly, bounds, graph, guards, llvm, mlir, slots, strides, vectors

VIEWS = [
    strides.VIEW,
    bounds.VIEW,
    guards.VIEW,
    vectors.VIEW,
    llvm.VIEW,
    assembly.VIEW,
    mlir.VIEW,
    graph.VIEW,
    slots.VIEW,
]
