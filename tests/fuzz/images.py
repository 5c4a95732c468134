"""Random stencils over images, with borders and channels, and the schedules that people give them.

Their rows are long enough to have an interior, which those of `definitions.py` seldom are.
"""

from types import SimpleNamespace

from tests.fuzz.definitions import Tensor, tuple_of

#: Ways to bring the index `{i}` into `range({n})`. The mirrors need `n` to exceed the radius.
BORDERS = [
    "te.min(te.max({i}, 0), {n} - 1)",
    "te.max(te.min({i}, {n} - 1), 0)",
    "te.if_then_else({i} < 0, 0, te.if_then_else({i} >= {n}, {n} - 1, {i}))",
    "({i}) % {n}",
    "({i} + {n} // 2) % {n}",
    "te.truncmod({i} + {n} * 8, {n})",
    "({n} - 1 - te.abs({n} - 1 - te.abs({i})))",
    "te.min(te.max({i}, -({i})), 2 * {n} - 2 - ({i}))",
    "te.min(({i}) % (2 * {n}), 2 * {n} - 1 - ({i}) % (2 * {n}))",
    "te.min(({i}) & 15, {n} - 1)",
    "te.if_then_else({i} == -1, {n} - 1, te.min(te.max({i}, 0), {n} - 1))",
    None,  # padding
    None,
]
TAILS = ["auto"] * 6 + ["mask", "mask", "peel", "guard", "shift"]


def image_definition(rng):
    """A definition, and the steps that vectorize it."""
    dtype = rng.choice(["float32", "float32", "int32", "uint8", "int16", "float16", "float64"])
    lanes, radius = rng.choice([2, 3, 4, 4, 4, 8, 8, 16]), rng.choice([0, 1, 1, 2, 3, 7])
    widths = [max(rng.randint(1, 6) * lanes + rng.choice([0, 0, 1, -1, 3]), radius + 1)]
    lines, runs, width = [], [{}], str(widths[0])
    if rng.random() < 0.35:
        lines.append(f'n = te.{rng.choice(["var", "size_var"])}("n")')
        runs, width = [{"n": n} for n in (*widths, rng.randint(1, lanes + 2), 5 * lanes + 2)], "n"
    extents = {"y": str(rng.randint(1, 3)), "x": width, "c": str(rng.choice([1, 2, 3, 3, 4, 5, 6]))}
    source, result = (rng.choice(["yxc", "yxc", "cyx", "ycx"]) for _ in range(2))

    def element(offset):
        x = rng.choice(["x"] * 8 + [f"{width} - 1 - x", "x + y", "x // 3", "x * 2"])
        at, tests = {"y": f"y + {rng.choice([0, 0, -1, 1])}", "x": f"{x} + {offset}", "c": "c"}, []
        for axis in "yx":
            border = rng.choice(BORDERS if axis == "x" else [*BORDERS[:4], None])
            if radius == 0 and (axis == "y" or x == "x"):
                at[axis] = axis
            elif border is None:
                tests += [f"{at[axis]} >= 0", f"{at[axis]} < {extents[axis]}"]
            else:
                at[axis] = border.format(i=at[axis], n=extents[axis])
        load = f"A[{', '.join(at[axis] for axis in source)}]"
        one = f'te.const(1, "{dtype}")'
        return f"te.if_then_else(te.all({', '.join(tests)}), {load}, {one})" if tests else load

    if reduces := rng.random() < 0.45:
        lines.append(f'k = te.reduce_axis((0, {min(2 * radius + 1, 5) + (radius == 0)}), "k")')
        where = rng.choice(["", "", "", ", where=x + k >= 2", f", where=x + k != {width}"])
        offset = rng.choice([f"k - {radius}", f"k * 2 - {radius}", f"{radius} - k"])
        body = f"te.{rng.choice(['sum', 'sum', 'max'])}({element(offset)}, axis=k{where})"
    else:
        body = " + ".join(element(rng.randint(-radius, radius)) for _ in range(rng.randint(1, 3)))
    a, t = (Tensor(x, [extents[d] for d in at], dtype) for x, at in (("A", source), ("T", result)))
    u, axes = Tensor("U", t.shape, dtype), ", ".join(result)
    lines += [
        f'A = te.placeholder({tuple_of(a.shape)}, "{dtype}", "A")',
        f'T = te.compute({tuple_of(t.shape)}, lambda {axes}: {body}, "T")',
        f'U = te.compute(T.shape, lambda {axes}: T[{axes}] + T[{axes}], "U")',
    ]
    computed = [t, u] if rng.random() < 0.25 else [t]
    steps = [f"{axes} = T.op.axis", *_vectorizing(rng, lanes, reduces)]
    if u in computed and rng.random() < 0.8:
        steps.append(f"ut, _ = s[U].split(U.op.axis[{result.index('x')}], {lanes * 6})")
        steps.append(f"s[T].compute_at(s[U], {rng.choice(['ut', 'U.op.axis[0]'])})")
    definition = SimpleNamespace(
        lines=lines,
        inputs=[a],
        computed=computed,
        outputs=computed[-1:],
        scalars=[],
        runs=runs,
        positions={},
    )
    return definition, steps


def _vectorizing(rng, lanes, reduces):
    sums, tail = ["k"] * reduces, rng.choice(TAILS[:-1] if reduces else TAILS)
    if rng.random() < 0.25:
        steps = [f"s[T].reorder({', '.join(['y', *sums, 'x', 'c'])})", "x = s[T].fuse(x, c)"]
        steps.append(f'xo, xi = s[T].split(x, {rng.choice([8, 12, 16, 24])}, tail="{tail}")')
        return [*steps, "s[T].vectorize(xi)"]
    loops = rng.sample(["c", *sums], 1 + reduces)
    loops.insert(rng.choice([0, 0, 0, len(loops)]), "xo")
    loops.insert(len(loops) - (rng.random() < 0.15), "xi")
    steps = [f'xo, xi = s[T].split(x, {lanes}, tail="{tail}")']
    steps += [f"s[T].reorder(y, {', '.join(loops)})", "s[T].vectorize(xi)"]
    steps += [
        f"s[T].unroll({x})"
        for x, odds in (("c", 0.8), *[("k", 0.3)] * reduces)
        if rng.random() < odds
    ]
    outer = ["s[T].parallel(xo)", "s[T].parallel(s[T].fuse(y, xo))", "s[T].unroll(xo)"]
    outer += ["s[T].unroll(s[T].split(xo, 2)[1])", "s[T].parallel(s[T].split(xo, 3)[0])"]
    return steps + [rng.choice(outer)] * (rng.random() < 0.4)
