"""Random definitions and schedules, bound to a grid, against the NumPy reference."""

import re
from functools import partial

import pytest

import irlab
from irlab.checking.interpreter import TooMuchWork
from irlab.driver.kernel import compile_lowering
from tests.backends.spirv.shaders import validate
from tests.fuzz.cases import Case
from tests.fuzz.harness import Run, run_snapshot
from tests.tools import need_vulkan

GRID = [f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xyz"]
LIMITATIONS = "SPIR-V does not have|a block's size is fixed|a block would have|is a reduction axis"


class GridCase(Case):
    def schedule(self, light):
        super().schedule(light)
        for stage in self.s.stages:
            for tag in self.rng.sample(GRID, self.rng.choice([0, 1, 2, 2, 3])):
                thread = f', te.thread_axis("{tag}")'
                self.on_a_loop(stage, "bind", thread, lambda axis: not axis.is_reduction)


def verify(s, args, seed, runs=({},), binds=None, positions=None, **_):
    """Whether the case ran. It raises if anything is wrong."""
    try:
        lowering = irlab.lower(s, args, binds=binds, target="spirv")
        kernel = validate(compile_lowering(lowering))
    except (irlab.ScheduleError, irlab.BoundsError):
        return False
    except irlab.TargetError as error:
        if re.search(LIMITATIONS, str(error)):
            return False
        raise
    assert all(remark.message for remark in lowering.remarks)
    assert all(x.lanes in (1, 2, 4) and not x.masked for x in lowering.accesses)
    for position, sizes in enumerate(runs):
        run = Run(args, binds or {}, positions or {}, sizes, seed * 8 + position)
        try:
            for name in ("legalize", "storage") if position == 0 else ():
                run.judge(name, partial(run_snapshot, lowering.snapshots[name].function), True)
        except TooMuchWork:
            pass
        run.judge("kernel", kernel, True)
        run.require_only_outputs_written()
    return True


@pytest.mark.parametrize("first", [0, 30])
def test_random_schedules_are_right_or_refused(first):
    need_vulkan()
    assert sum(GridCase(seed).run(verify) for seed in range(first, first + 30)) >= 15
