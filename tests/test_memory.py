import re
import resource

import pytest

from invmeas import InputError, memory


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files by which Linux tells a process its limits."""
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/", "groups/memory.max": 10**8},
        {"cgroup": "0::/a/b", "groups/a/memory.max": 10**8, "groups/a/b/memory.max": "max"},
        {"cgroup": "5:cpu:/\n4:memory:/job", "groups/memory/job/memory.limit_in_bytes": 10**8},
        {"cgroup": "4:memory:/docker/hidden", "groups/memory/memory.limit_in_bytes": 10**8},
    ],
)
def test_the_tightest_control_group_limits_the_memory(machine, files):
    machine(files)
    assert memory.available() == 10**8


@pytest.mark.parametrize("job", [{"MEM_PER_NODE": 100}, {"MEM_PER_CPU": 25, "CPUS_ON_NODE": 4}])
def test_a_slurm_job_limits_the_memory(machine, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.available() == 100 * 2**20


def test_what_is_mapped_counts_against_the_address_space(machine, monkeypatch):
    machine({"statm": "1000 10 0"})
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**8, 10**8))
    assert memory.available() == 10**8 - 1000 * resource.getpagesize()


def test_a_refusal_names_a_size_that_fits(machine):
    machine({"cgroup": "0::/", "groups/memory.max": 10**8})
    with pytest.raises(InputError, match=r"10,000,000,000 paths need about 240 GB") as refusal:
        memory.require(24, 10**10, "paths")
    most = int(re.search(r"at most ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert most == 4_100_000
    memory.require(24, most, "paths")
