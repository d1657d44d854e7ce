"""This process: its name, and the cores and memory that it may really use, container limits included."""

import contextlib
import hashlib
import math
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _limits(*names: str) -> Iterator[list[str]]:
    """The words of each of these files, in this process's control groups and all above them."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        group = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / above for above in (group, *group.parents)):
            with contextlib.suppress(OSError):
                yield [word for name in names for word in (folder / name).read_text().split()]


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([available, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def memory() -> int:
    limits = [int(limit) for (limit,) in [*_limits("memory.max"), *_limits("memory.limit_in_bytes")] if limit.isdigit()]
    if "distributed" in sys.modules:  # a Dask worker is killed at its own limit
        with contextlib.suppress(ValueError):
            limits += filter(None, [sys.modules["distributed"].get_worker().memory_manager.memory_limit])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def this_process() -> str:
    """Names this process, and the boot and the container in which its number holds."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    container = Path("/proc/self/ns/pid")
    where = f"{boot.read_text()}{container.readlink()}" if boot.exists() else ""
    return f"{hashlib.sha256((socket.gethostname() + where).encode()).hexdigest()[:16]} {os.getpid()}"


def is_alive(process: str) -> bool | None:
    """Whether a process that `this_process` named still runs; None if it is on another machine."""
    where, _, number = process.partition(" ")
    if where != this_process().partition(" ")[0] or not number.isdigit():
        return None
    try:
        os.kill(int(number), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
