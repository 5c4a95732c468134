"""Every view, in the order of the tabs."""

from irlab.render.views import bounds, code, graph, guards, mlir, slots, strides, vectors

VIEWS = [
    strides.VIEW,
    bounds.VIEW,
    guards.VIEW,
    vectors.VIEW,
    code.LLVM,
    code.ASSEMBLY,
    code.SPIRV,
    mlir.VIEW,
    graph.VIEW,
    slots.VIEW,
]
