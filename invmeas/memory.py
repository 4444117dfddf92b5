"""The memory that this process may use, and the refusal of work that would not fit in it."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from invmeas.errors import InputError

Device = torch.device | str | None

_CGROUPS = Path("/sys/fs/cgroup")
_PROCESS = Path("/proc/self")
_TRIFLING = 2**24  # bytes; asking the system would take longer than filling them


def require(bytes_each: float, count: int, what: str, device: Device = None) -> None:
    """Refuse `count` of `what`, a plural such as "paths", unless they fit on the device.

    `bytes_each` is what one of them adds to the peak, working copies included.
    """
    needed = bytes_each * count
    if needed <= _TRIFLING or needed <= (room := available(device)):
        return
    most = int(room // bytes_each)
    most -= most % 10 ** max(len(str(most)) - 2, 0)  # two digits, as the room varies
    advice = f"Ask for at most {most:,}." if most else "Not even one would fit."
    raise InputError(
        f"{count:,} {what} need about {spelled(needed)} of memory, and there are "
        f"{spelled(room)}. {advice}"
    )


def available(device: Device = None) -> float:
    """Bytes: what a CUDA device has free, or the least of the machine's and the job's limits."""
    if device is not None and torch.device(device).type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if sys.platform == "win32":  # it has none of these limits to read
        return math.inf
    import resource

    page, statm = os.sysconf("SC_PAGE_SIZE"), _PROCESS / "statm"
    mapped, resident = (page * int(pages) for pages in (_text(statm) or "0 0").split()[:2])
    limit = min(page * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits(), _slurm_limit())
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    unmapped = math.inf if addresses == resource.RLIM_INFINITY else addresses - mapped
    return max(min(limit - resident, unmapped), 0)


def spelled(size: float) -> str:
    """For example "80 MB", "1.5 GB" or "8,000 GB"."""
    if size < 1e9:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e9:,.{1 if size < 1e10 else 0}f} GB"


def _cgroup_limits() -> Iterator[int]:
    """Those of the process's control group and of all groups above it, in version 1 or 2."""
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group, file = Path(name.lstrip("/")), "limit_in_bytes" if controllers else "max"
        for folder in (group, *group.parents):
            if (limit := _text(_CGROUPS / controllers / folder / f"memory.{file}")).isdigit():
                yield int(limit)


def _slurm_limit() -> float:
    """Some clusters end a job that outgrows its request, without a control group to show it."""

    def number(name: str) -> int:
        return int(os.environ.get(f"SLURM_{name}") or 0)

    mebibytes = number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")
    return mebibytes * 2**20 or math.inf


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8").strip() if file.exists() else ""
