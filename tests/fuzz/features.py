"""What a case turned out to have in it, read from what was built and not from what was meant."""

from collections import Counter

from irlab import ir
from irlab.definition.tensor import ComputeOp, producers_first
from irlab.ir.visit import is_heavily_shared
from tests.fuzz.externs import EXTERNS


def features(lowering):
    ops = producers_first(lowering.schedule.outputs)
    computes = [op for op in ops if isinstance(op, ComputeOp)]
    found = {f"step {step.method}" for step in lowering.schedule.steps}
    readers = Counter(x.op for op in computes for x in op.input_tensors)
    if any(readers[op] > 1 for op in computes):
        found.add("diamond")
    if len({tensor.type for op in computes for tensor in op.outputs}) > 1:
        found.add("mixed types")
    for op in computes:
        uses = Counter(x for node in ir.subexpressions(*op.values) for x in node.children)
        if any(count > 1 and x.depth > 2 and x.reads for x, count in uses.items()):
            found.add("shared value")
        if any(map(is_heavily_shared, op.values)):
            found.add("heavily shared value")
    roots = [x for stmt in ir.statements(lowering.function.body) for x in ir.expressions(stmt)]
    for node in ir.subexpressions(*roots):
        if isinstance(node, ir.Extern):
            code = EXTERNS.get(node.name)
            kind = "intrinsic" if code is None else "text" if isinstance(code, str) else "ctypes"
            found.add(f"extern {kind}")
        elif isinstance(node, ir.Address):
            found.add("extern pointer")
    return found
