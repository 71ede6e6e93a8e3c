"""Test hosts: network namespaces, each pair on its own cable, reached by a stand-in for ssh."""

import contextlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import pytest

from ape.workers.mpi.launcher import find_launcher

HUB = "10.77.0.1"
SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
address=$1; shift
case $address in
{cases}
  *) echo "ssh: connect to host $address port 22: No route to host" >&2; exit 255 ;;
esac
exec ip netns exec {prefix}$host unshare --uts sh -c "hostname $host; $*"
"""


def ssh_arguments(script, hub=HUB):
    """The launcher's arguments that make it reach other hosts through `script`."""
    launcher = find_launcher()
    if launcher.family == "MPICH":
        return ["-launcher", "ssh", "-launcher-exec", str(script), "-localhost", hub]
    agent = "plm_rsh_agent" if launcher.version.startswith("4") else "plm_ssh_agent"
    return ["--mca", agent, str(script)]


@dataclass
class Hosts:
    """ape starts in one more namespace, the hub, so no packet can leave them."""

    prefix: str
    addresses: dict[str, str]
    folder: Path

    @property
    def entry(self):
        """Put this before a command to run it on the hub."""
        variables = ["UCX_TLS=tcp,self", "UCX_TCP_BRIDGE_ENABLE=y", "OMPI_MCA_btl=tcp,self"]
        return ["ip", "netns", "exec", f"{self.prefix}hub", "env", *variables]

    def cluster_file(self, top=""):
        tables = [
            f'[machines.{name}]\naddress = "{address}"\nthreads = 1\n'
            for name, address in self.addresses.items()
        ]
        arguments = json.dumps(ssh_arguments(self.folder / "ssh"))
        path = self.folder / "cluster.toml"
        path.write_text(f"{top}\n{''.join(tables)}[mpi]\nargs = {arguments}\n")
        return path

    def run(self, host, command):
        words = ["ip", "netns", "exec", self.prefix + host, *command.split()]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    def shape(self, a, b, rate):
        """Slow the cable between two hosts, both ways."""
        for here, there in ((a, b), (b, a)):
            self.run(
                here, f"tc qdisc add dev to-{there} root tbf rate {rate} burst 32kb latency 50ms"
            )

    def received_nbytes(self, host, sender):
        [interface] = json.loads(self.run(host, f"ip -json -statistics link show to-{sender}"))
        return interface["stats64"]["rx"]["bytes"]


@contextlib.contextmanager
def make_hosts(folder, names):
    if not all(map(shutil.which, ("ip", "tc", "unshare"))):
        pytest.skip("test hosts need iproute2 and unshare")
    addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 2)}
    hosts = Hosts(f"ape{os.getpid()}-", addresses, folder)
    with contextlib.ExitStack() as stack:
        for name in ("hub", *names):
            made = subprocess.run(["ip", "netns", "add", hosts.prefix + name], capture_output=True)
            if made.returncode:
                pytest.skip(f"network namespaces can't be made here: {made.stderr.decode()}")
            stack.callback(subprocess.run, ["ip", "netns", "delete", hosts.prefix + name])
            hosts.run(name, "ip link set lo up")
            hosts.run(name, "ip link add eth0 up type bridge")
            hosts.run(name, f"ip address add {addresses.get(name, HUB)}/24 dev eth0")
        for a, b in combinations(("hub", *names), 2):
            hosts.run(a, f"ip link add to-{b} type veth peer to-{a} netns {hosts.prefix}{b}")
            for here, there in ((a, b), (b, a)):
                hosts.run(here, f"ip link set to-{there} master eth0")
                hosts.run(here, f"bridge link set dev to-{there} isolated on")  # no through traffic
            hosts.run(a, f"ip link set to-{b} up")
            hosts.run(b, f"ip link set to-{a} up")
        cases = "\n".join(f"  {address}) host={name} ;;" for name, address in addresses.items())
        (folder / "ssh").write_text(SSH.format(cases=cases, prefix=hosts.prefix))
        (folder / "ssh").chmod(0o755)
        yield hosts
