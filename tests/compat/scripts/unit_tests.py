"""What TVM's own tests, and the forum posts made from them, take for granted."""

import unittest

import numpy as np
import tvm
import tvm.testing
from tvm import te, tir, topi
from tvm._ffi.base import TVMError
from tvm.topi.nn.pad import pad
from tvm.topi.nn.utils import get_pad_tuple
from tvm.topi.transform import reshape
from tvm.topi.x86.injective import schedule_injective


def fails(kind, function, *args):
    unittest.TestCase().assertRaises(kind, function, *args)


# Importing from an operator's file leaves the operator where it was.
assert topi.nn.pad is pad and topi.reshape is reshape
assert get_pad_tuple("SAME", (4, 3)) == (2, 1, 1, 1)
assert get_pad_tuple((1, 2), (3, 3)) == (1, 2, 1, 2)
fails(TVMError, get_pad_tuple, "FULL", (3, 3))

n = tir.Var("n", "int32")
X = te.placeholder((n, 6), name="X")
assert X.shape == [n, 6] and X.shape != [n, 7]
kinds = (tir.Var, tir.IntImm, tir.FloatImm)
for value, kind in [(n, 0), (X.shape[1], 1), (te.const(3, "int8"), 1), (te.const(0.5), 2)]:
    assert [isinstance(value, x) for x in kinds] == [x is kinds[kind] for x in kinds]
assert not isinstance(n + 1, kinds) and not isinstance(6, kinds)
assert tvm.arith.Analyzer().simplify((n * 4 + 9) // 4 - n).value == 2
tvm.testing.assert_prim_expr_equal(n + n, 2 * n)
fails(AssertionError, tvm.testing.assert_prim_expr_equal, n + n, n)
fails(AssertionError, tvm.testing.assert_prim_expr_equal, n + 1, n)

# No half of a split has more values than the whole.
A = te.placeholder((5, 3000), name="A")
B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
C = te.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
for how, wanted in [({"factor": 16}, [1, 5]), ({"nparts": 16}, [5, 1]), ({"factor": 2}, [3, 2])]:
    s = te.create_schedule(C.op)
    halves = s[C].split(C.op.axis[0], **how)
    bounds = te.schedule.InferBound(s)
    assert isinstance(bounds, tvm.container.Map)
    assert [bounds[half].extent.value for half in halves] == wanted


@tvm.testing.requires_llvm
def whole_rows_as_vectors():
    s = te.create_schedule(C.op)
    s[B].compute_at(parent=s[C], scope=C.op.axis[0])
    s[C].parallel(var=C.op.axis[0])
    s[B].vectorize(var=B.op.axis[1])
    s[C].vectorize(var=C.op.axis[1])
    assert "ramp(" in str(tvm.lower(s, [A, C]))
    function = tvm.build(s, [A, C], "llvm -num-cores 2 -fast-math")
    a, c = np.random.default_rng(0).random((5, 3000), "float32"), tvm.nd.empty((5, 3000))
    function(tvm.nd.array(a), c)
    tvm.testing.assert_allclose(np.from_dlpack(c.to_dlpack()), (a + 1) * 2)
    fails(TVMError, function, c, tvm.nd.empty((1,)))
    assert len(s.steps) == 4


whole_rows_as_vectors()


class OnAGpu(unittest.TestCase):
    @tvm.testing.requires_gpu
    def test(self):
        return tvm.testing.device_enabled("cuda")


assert OnAGpu().test() is False  # only a test runner skips it
assert len(OnAGpu("test").run().skipped) == 1

image = te.placeholder((1, 1, 4, 4), name="image")
pooled = topi.nn.pool(image, (2, 2), (2, 2), (0, 0, 0, 0), "max")
out = tvm.nd.empty((1, 1, 2, 2))
pixels = tvm.nd.array(np.arange(16, dtype="float32").reshape(image.shape))
tvm.build(schedule_injective(pooled), [image, pooled])(pixels, out)
assert out.numpy().ravel().tolist() == [5, 7, 13, 15]
print("done")
