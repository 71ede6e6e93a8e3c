"""The site's `mpiexec`: finding it, telling which MPI it belongs to, and its command line."""

import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ape.cluster.cluster import Cluster
from ape.errors import WorkerError, summarise
from ape.workers import environment
from ape.workers.hosts import is_this_host
from ape.workers.mpi import mpi_library
from ape.workers.mpi.rendezvous import ENDPOINT_VARIABLE

Family = Literal["MPICH", "Open MPI"]

# Hydra waits for ever for a rank that fails before MPI starts, so the rank must say that it has,
# even if its Python is too old for ape or doesn't have it.
RANK_FAILURE = re.compile(r"^ape's rank (\d+) failed", re.MULTILINE)
_RANK_PROGRAM = (
    "import sys; sys.excepthook = lambda kind, error, _: "
    """print("ape's rank", sys.argv[1], "failed:", kind.__name__ + ":", error, flush=True); """
    "from ape.workers.mpi.rank import main; main(sys.argv[1])"
)
_VERSION_SECONDS = 30
_FORWARDED = (*environment.COMPUTING, *environment.TRANSPORT, *environment.LOADING)


@dataclass(frozen=True)
class Launcher:
    path: str
    family: Family  # MPICH's launcher, Hydra, also serves Intel MPI and MVAPICH
    version: str

    def __str__(self) -> str:
        return f"{self.path} ({self.family} {self.version})"

    def mismatch(self, library: str) -> str | None:
        """Why this launcher can't start `library`. It would start a separate world for each."""
        if library.startswith("Open MPI") == (self.family == "Open MPI"):
            return None
        return (
            f"the launcher is {self}, but mpi4py loads {library}; put that MPI's mpiexec first "
            "on PATH, or name it as `launcher` under [mpi] in the cluster file"
        )

    def command(self, cluster: Cluster) -> list[str]:
        """The command that starts a rank for each CPU machine, with its index in `cluster.cpus`."""
        hosts = _hosts(cluster)
        slots = Counter(hosts.values())
        listed = ",".join(f"{host}:{count}" for host, count in slots.items())
        # A rank bound to one core would give BLAS one thread.
        words = [self.path, *([] if _sets(cluster, "bind-to") else ["--bind-to", "none"])]
        if self.family == "Open MPI":
            words += ["--oversubscribe", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
        else:
            words += ["-hosts", listed]
            # In a Slurm job Hydra would call `srun --nodelist localhost`, which Slurm refuses.
            if not has_other_hosts(cluster) and not _sets(cluster, "launcher", "bootstrap"):
                words += ["-launcher", "fork"]
        words += cluster.mpi.args
        forwarded = {*environment.variables(_FORWARDED), *environment.DEFAULTS, ENDPOINT_VARIABLE}
        order = {host: position for position, host in enumerate(slots)}  # Hydra fills each in turn
        for index, name in sorted(enumerate(hosts), key=lambda entry: order[hosts[entry[1]]]):
            if self.family == "Open MPI":  # it places each program, and forwards no variables
                words += ["--host", f"{hosts[name]}:{slots[hosts[name]]}"]
                for variable in sorted(forwarded):
                    words += ["-x", variable]
            python = cluster.machines[name].python or sys.executable
            words += ["-n", "1", "-wdir", "/", python, "-c", _RANK_PROGRAM, str(index), ":"]
        return words[:-1]


def find_launcher(name: str | None = None) -> Launcher:
    """Find `name`, or `mpiexec`: this environment's before the site's, as mpi4py chooses."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    found = shutil.which(name or "mpiexec", path=path)
    if found is None:
        if name:
            raise WorkerError(f"the MPI launcher {name!r} was not found, or is not executable")
        raise WorkerError(
            f"no mpiexec is on PATH; load the site's MPI module, or {mpi_library.INSTALL_HINT}"
        )
    try:
        answer = subprocess.run(
            [found, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment.for_a_child(),
            timeout=_VERSION_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise WorkerError(f"the MPI launcher {found} doesn't run: {summarise(error)}") from None
    text = (answer.stdout + answer.stderr).decode(errors="replace")
    version = match[0] if (match := re.search(r"\d+\.\d+(\.\d+)?", text)) else "of unknown version"
    if re.search(r"Open MPI|OpenRTE|open-mpi", text):
        return Launcher(found, "Open MPI", version)
    if re.search(r"HYDRA|Intel\(R\) MPI", text):
        return Launcher(found, "MPICH", version)
    raise WorkerError(
        f"{found} is the launcher of neither MPICH nor Open MPI (--version gave "
        f"{text.strip()[:200]!r}). Start ape under it instead, as in `srun -n 4 ape profile ...`"
    )


def has_other_hosts(cluster: Cluster) -> bool:
    return not all(is_this_host(cluster.address_of(name)) for name in cluster.cpus)


def _hosts(cluster: Cluster) -> dict[str, str]:
    """Each CPU machine's host. This host gets one name, or the launcher would use ssh for some."""
    addresses = {name: cluster.address_of(name) for name in cluster.cpus}
    here = socket.gethostname() if has_other_hosts(cluster) else "localhost"
    return {name: here if is_this_host(address) else address for name, address in addresses.items()}


def _sets(cluster: Cluster, *options: str) -> bool:
    """Whether the user's arguments for the launcher have any of these options."""
    return any(re.match(rf"-+({'|'.join(options)})", word) for word in cluster.mpi.args)
