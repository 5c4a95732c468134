"""`irlab.machine`: measuring this machine once, and keeping the result on disk."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import platform
from collections.abc import Hashable
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path

import platformdirs

from irlab.backends.cpu.loader.peaks import Probe, Probes, best_rates
from irlab.backends.cpu.loader.topology import cache_sizes, usable_cores
from irlab.cost.machine import USUAL_CACHES, Machine, typical_machine
from irlab.errors import TargetError
from irlab.limits import fork_safe_lock
from irlab.targets import Target, get_target

__all__ = ["Machine", "machine", "machine_for"]

#: Raise this when a probe changes, so that old figures are measured again.
_METHOD = 3
#: No more memory than this is read, since a notebook may have little.
_MOST_BYTES = 192 << 20
#: Bytes in fewer, and in more, pages than any core remembers the place of.
_FEW_PAGES, _MANY_PAGES = 2 << 20, 24 << 20
#: One core is taken to get this much of a large cache, or half a small one, however busy it seems.
_LEAST_SHARE = 16 << 20
_known: dict[Target, Machine] = {}
_lock = fork_safe_lock()


def machine(*, again: bool = False) -> Machine:
    """This machine: its `.cores` and `.caches`, and the `.flops` and `.bandwidths` of one core.

    The first call measures it, in about a second, and keeps the figures on disk. If the machine was
    busy then, ask for it `again`.
    """
    host = get_target("host")
    with _lock:
        if again or host not in _known:
            caches = cache_sizes() or USUAL_CACHES
            file = _file_for(host, caches)
            found = None if again else _read(file)
            _known[host] = found or _write(file, _measured(host, caches))
        return replace(_known[host], cores=usable_cores())


def machine_for(target: Target) -> Machine:
    """This machine if `target` is it, and otherwise a typical one."""
    if target.is_gpu:
        raise TargetError(
            f"irlab can predict times on CPUs, but not on {target}.",
            "Measure with kernel.benchmark instead.",
        )
    return machine() if target == get_target("host") else typical_machine(target)


def _file_for(host: Target, caches: tuple[int, ...]) -> Path:
    """Machines may share a home folder, so the name tells one kind from another."""
    kind = repr((_METHOD, host.triple, host.cpu, host.features, caches, platform.machine()))
    folder = os.environ.get("IRLAB_CACHE_DIR") or platformdirs.user_cache_dir("irlab", False)
    return Path(folder, f"machine-{hashlib.sha256(kind.encode()).hexdigest()[:16]}.json")


def _read(file: Path) -> Machine | None:
    """None if the file is missing, or is not what `_write` wrote."""
    try:
        fields = json.loads(file.read_bytes())
        fields |= {name: tuple(v) for name, v in fields.items() if isinstance(v, list)}
        found = Machine(**fields)
        rows = [v if isinstance(v, tuple) else [v] for k, v in fields.items() if k != "description"]
        is_sane = all(0 < number < math.inf for row in rows for number in row)
        is_whole = len(found.bandwidths) == len(found.latencies) == len(found.levels)
    except (OSError, ValueError, TypeError, AttributeError):
        return None
    return found if is_sane and is_whole else None


def _write(file: Path, found: Machine) -> Machine:
    with contextlib.suppress(OSError):  # then each process measures for itself
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(asdict(found), indent=1), encoding="utf-8")
    return found


def _measured(host: Target, caches: tuple[int, ...]) -> Machine:
    # Each size is well inside one level, and well past the one before.
    inside = [min(size // 2, 4 * nearer) for nearer, size in pairwise((caches[0], *caches))]
    beyond = min(4 * caches[-1], _MOST_BYTES)
    loops = Probes(host, max(beyond, _MANY_PAGES, *inside))
    probes: dict[Hashable, Probe] = dict(loops.arithmetic.items())
    probes["pages"] = loops.hopping(_MANY_PAGES)
    for level, size in enumerate(inside):
        probes["in order", level] = reading = loops.streaming(size)
        probes["at random", level] = loops.chasing(size, reading.run)
    rates = best_rates(probes, seconds=0.4)
    far: dict[Hashable, Probe] = {
        ("in order", len(caches)): loops.streaming(beyond, parts=8),
        ("at random", len(caches)): loops.chasing(_FEW_PAGES, lambda: None),
    }
    rates |= best_rates(far, seconds=0.15)
    in_order, at_random = (
        _never_rising([rates[how, level] for level in range(len(caches) + 1)])
        for how in ("in order", "at random")
    )
    last = _share_of_cache(loops, inside[-1], min(caches[-1], beyond), *in_order[-2:])
    clock = rates["clock"]
    return Machine(
        description=f"This machine ({host.architecture}, vectors of {host.vector_bytes * 8} bits)",
        is_measured=True,
        cores=usable_cores(),
        vector_bytes=host.vector_bytes,
        caches=caches,
        usable_caches=(*caches[:-1], last),
        bandwidths=in_order,
        latencies=tuple(1 / rate for rate in at_random),
        page_seconds=1 / rates["pages"],
        clock=clock,
        flops=2 * host.lanes() * rates["fmas"],
        scalar_flops=2 * rates["scalar_fmas"],
        issue_width=max(rates["issue"] / clock, 1),
        add_latency=clock / rates["add"],
        fma_latency=clock / rates["fma"],
        divide_cycles=clock / rates["divides"],
        scalar_divide_cycles=clock / rates["scalar_divides"],
    )


def _never_rising(rates: list[float]) -> tuple[float, ...]:
    """A level is at least as fast as those beyond it, whatever noise may say."""
    return tuple(max(rates[level:]) for level in range(len(rates)))


def _share_of_cache(loops: Probes, size: int, most: int, cached: float, uncached: float) -> int:
    """The most that reads more like the last cache than like memory. Other cores use it too."""
    while 2 * size <= most:
        (rate,) = best_rates({size: loops.streaming(2 * size)}, 0.05).values()
        if rate < math.sqrt(cached * uncached):
            break
        size *= 2
    return max(min(size * 3 // 2, most), min(most // 2, _LEAST_SHARE))
