"""This node as the fabric knows it, and how its library sends, by the variables that gloo and NCCL read."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

RDMA_DEVICES = Path("/sys/class/infiniband")

_SIOCGIFADDR = 0x8915
_ESTABLISHED = "01"
_CHANNELS = 2  # NCCL doubles the one that it finds for each NIC, and has two for each peer of a send.

TcpEnds = tuple[str, int, str, int]
"""The near address and port, and the far ones."""


class Node(NamedTuple):
    host: str
    """The likeliest address."""
    aliases: list[str]
    roce_addresses: list[str]
    """Of the NICs that NCCL sends from, in the order of the PCI bus. Empty if it uses sockets."""
    connections: int


def this_node(library: str, host: str | None) -> Node:
    addresses = _addresses()
    roce = [addresses[name] for name in _roce_interfaces() if name in addresses] if library == "nccl" else []
    connections = _nccl_connections(len(roce)) if library == "nccl" else 1
    if host:
        return Node(host, [], roce, connections)
    variables = ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"][:: 1 if library == "nccl" else -1]
    told = [addresses[name] for variable in variables for name in _chosen(variable, addresses, unset=False)]
    # Debian gives a machine's own name the address 127.0.1.1, so the way to rank 0 may be the loopback.
    outside = [address for address in (*_towards_rank_0(), *addresses.values()) if not address.startswith("127.")]
    name = socket.gethostname()
    first, *others = dict.fromkeys([*roce, *told, *outside, name, name.partition(".")[0]])
    return Node(first, others, roce, connections)


def reduces_on_trees() -> bool:
    """Left to itself, NCCL takes rings for the large tensors that make most of the traffic."""
    algorithms = os.environ.get("NCCL_ALGO", "").lower()
    if algorithms.startswith("^"):
        return "ring" in algorithms and "tree" not in algorithms
    return "tree" in algorithms and "ring" not in algorithms


def tcp_connections() -> set[TcpEnds]:
    """Those that this process has now, over IPv4."""
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines()[1:]]
    return {(*_end(row[1]), *_end(row[2])) for row in rows if row[3] == _ESTABLISHED and f"socket:[{row[9]}]" in own}


def _end(text: str) -> tuple[str, int]:
    """The kernel prints the address as a number in the machine's byte order."""
    address, port = (int(part, 16) for part in text.split(":"))
    return socket.inet_ntoa(struct.pack("=I", address)), port


def _addresses() -> dict[str, str]:
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no IPv4 address.
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[name] = socket.inet_ntoa(answer[20:24])
    return found


def _towards_rank_0() -> list[str]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, contextlib.suppress(KeyError, OSError):
        probe.connect((os.environ["MASTER_ADDR"], 9))  # It only chooses a route, and sends nothing.
        return [probe.getsockname()[0]]
    return []


def _chosen(variable: str, names: Iterable[str], unset: bool) -> list[str]:
    """NCCL lists prefixes. After `^` they are left out, and after `=` they are whole names, as gloo's always are."""
    text = os.environ.get(variable, "").strip()
    if not text:
        return list(names) if unset else []
    excluded = text.startswith("^")
    exact = text.lstrip("^").startswith("=") or variable.startswith("GLOO")
    words = tuple(word.strip().partition(":")[0] for word in text.lstrip("^=").split(",") if word.strip())
    listed = [name for name in names if (name in words if exact else name.startswith(words))]
    return [name for name in names if name not in listed and name != "lo"] if excluded else listed


def _roce_interfaces() -> list[str]:
    if os.environ.get("NCCL_IB_DISABLE") == "1" or os.environ.get("NCCL_NET", "").lower() == "socket":
        return []
    devices = sorted(RDMA_DEVICES.glob("*"), key=lambda device: (device / "device").resolve())
    interfaces = []
    for name in _chosen("NCCL_IB_HCA", [device.name for device in devices], unset=True):
        layers = [file.read_text().strip() for file in RDMA_DEVICES.glob(f"{name}/ports/*/link_layer")]
        if "Ethernet" in layers:
            interfaces += sorted(path.name for path in RDMA_DEVICES.glob(f"{name}/device/net/*"))
    return interfaces


def _nccl_connections(roce_nics: int) -> int:
    nics = max(roce_nics, 1)
    channels = max(_CHANNELS * nics, _number("NCCL_MIN_NCHANNELS", 0))
    channels = min(channels, _number("NCCL_MAX_NCHANNELS", channels))
    queue_pairs = _number("NCCL_IB_QPS_PER_CONNECTION", 1) if roce_nics else 1
    return max(channels // nics, 1) * queue_pairs


def _number(variable: str, usual: int) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() and int(text) else usual
