"""Schedules such as a learner might try, good and bad. They know nothing of the model of time."""

import random

import irlab
from irlab import te

FACTORS = (2, 3, 4, 4, 6, 8, 8, 16, 16, 32, 64, 128)
TAILS = (*["auto"] * 12, "guard", "mask", "peel", "shift")
MOST_COPIES = 32


def random_schedule(args: list[te.Tensor], seed: int, **options: object) -> te.Schedule:
    """A schedule of the last of `args` that lowers."""
    rng = random.Random(seed)
    while True:
        s = te.create_schedule(args[-1])
        # In some schedules most tensors get care, and in others few do.
        care = rng.choice([0.3, 0.6, 0.9, 1.0])
        try:
            for stage in reversed(s.stages):
                schedule_tensor(s, stage.op.output(0), args, care, rng)
            irlab.lower(s, args, **options)
        except irlab.ScheduleError:
            continue
        return s


def schedule_tensor(
    s: te.Schedule, tensor: te.Tensor, args: list[te.Tensor], care: float, rng: random.Random
) -> None:
    readers = [stage for stage in s.stages if tensor in stage.op.input_tensors]
    if tensor not in args and not tensor.op.reduce_axis and rng.random() < 0.35:
        s[tensor].compute_inline()
        return
    if tensor not in args and rng.random() < 0.45:
        parent = rng.choice([*readers, s[args[-1]]])
        s[tensor].compute_at(parent, rng.choice(parent.leaf_iter_vars[:3]))
    if tensor.op.reduce_axis and tensor in args and rng.random() < 0.2:
        cache = s.cache_write(tensor, "local")
        schedule_loops(s[tensor], care, rng)
        s[cache].compute_at(s[tensor], rng.choice(s[tensor].leaf_iter_vars[:3]))
        tensor = cache
    elif tensor.op.reduce_axis and rng.random() < 0.1:
        slots = s[tensor].split(tensor.op.reduce_axis[-1], factor=rng.choice(FACTORS))[1]
        tensor = s.rfactor(tensor, slots, len(tensor.shape))
    if tensor.op.reduce_axis and rng.random() < 0.15:
        copy = s.cache_read(rng.choice(s[tensor].op.input_tensors), "local", [tensor])
        schedule_loops(s[copy], care, rng)
        schedule_loops(s[tensor], care, rng)
        s[copy].compute_at(s[tensor], rng.choice(s[tensor].leaf_iter_vars[:2]))
    else:
        schedule_loops(s[tensor], care, rng)


def schedule_loops(stage: te.Stage, care: float, rng: random.Random) -> None:
    """Fuse or split some axes, order the loops, then say how some of them run."""
    spatial, lanes = list(stage.op.axis), irlab.get_target().lanes()
    if len(spatial) > 1 and rng.random() < 0.12:
        spatial[-2:] = [stage.fuse(*spatial[-2:])]
    roots = stage.leaf_iter_vars
    last, tail = roots[max(len(spatial) - 1, 0)], rng.choice(TAILS)
    along = None if rng.random() > care else last if rng.random() < 0.65 else rng.choice(roots)
    outer, inner, extents, lane = [], [], {}, None
    for axis in roots:
        if axis is along:
            rest, lane = stage.split(axis, lanes * rng.choice([1, 2, 2, 4, 8]) // 2, tail=tail)
        elif rng.random() < 0.35:
            rest, piece = stage.split(axis, factor=(factor := rng.choice(FACTORS)))
            inner.append(piece)
            extents[piece.name] = factor
        else:
            rest = axis
        outer.append(rest)
    for group in (outer, inner):
        if rng.random() < 0.35:
            rng.shuffle(group)
    if (order := [*outer, *inner, *([lane] if lane is not None else [])]) and len(order) > 1:
        stage.reorder(*order)
    if lane is not None:
        stage.vectorize(lane)
    if rng.random() < 0.1:
        stage.parallel(outer[0])
    copies = 1
    for piece in reversed(inner):
        if (copies := copies * extents[piece.name]) > MOST_COPIES or rng.random() > 0.65:
            break
        stage.unroll(piece)
