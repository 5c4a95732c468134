"""Building kernels for SPIR-V, each checked by the Khronos validator."""

import subprocess

import irlab
from irlab import te
from tests.tools import need, need_vulkan


def validate(kernel):
    command = [need("spirv-val"), "--target-env", "vulkan1.1", "-"]
    done = subprocess.run(command, input=kernel.spirv, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return kernel


def build(s, args, **options):
    need_vulkan()
    return validate(irlab.build(s, args, target="spirv", **options))


def spread(stage, lanes=1, threads=8, tail="auto"):
    """Fuse a stage's axes, and share them among blocks, threads and lanes. Returns the threads."""
    axes = stage.op.axis
    axis = stage.fuse(*axes) if len(axes) > 1 else axes[0]
    if lanes > 1:
        axis, lane = stage.split(axis, factor=lanes, tail=tail)
        stage.vectorize(lane)
    block, thread = stage.split(axis, factor=threads)
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
    return thread


def on_grid(out, **options):
    s = te.create_schedule(out.op)
    spread(s[out], **options)
    return s
