"""Which NICs of a fabric a job's ranks send from, and what its library and transport are taken to be."""

from collections import Counter
from collections.abc import Sequence

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric, Host
from netmodel.jobs.announcement import Announcement, Library
from netmodel.jobs.collectives import Nic, Seating


def named_hosts(fabric: Fabric, announcement: Announcement) -> tuple[str, ...]:
    """As the fabric spells them. A host may be given by its address, or by its name in any letter case."""
    if isinstance(announcement.hosts, int):
        return ()
    known = {name.lower(): name for name in fabric.host} | {host.ip: host.name for host in fabric.hosts}
    hosts = []
    for given in announcement.hosts:
        names = [name.lower() for name in (given, *announcement.aliases.get(given, ()))]
        found = [known[name] for name in names if name in known]
        if not found:
            raise unknown("host", given, fabric.host)
        host = fabric.host[found[0]]
        # An alias says which machine it is, and not which of its NICs.
        hosts.append(host.name if names[0] in known else host.server or host.name)
    for name, count in Counter(hosts).items():
        if count > 1:
            raise InputError(f"host {name} is repeated; for several ranks on a host, set ranks_per_host")
    return tuple(hosts)


def seating_of(fabric: Fabric, announcement: Announcement, hosts: Sequence[str]) -> Seating:
    """`hosts` are whole servers, unless one is a further NIC: then each is one NIC. With none, they are yet to come."""
    ranks = announcement.local_ranks
    if any(fabric.host[name].server for name in hosts):
        return Seating(tuple(_nic(fabric, fabric.host[name]) for name in hosts), 1, ranks, ranks)
    servers = [fabric.servers[name] for name in hosts] or _largest_servers(fabric, announcement.size)
    fewest = min(map(len, servers))
    nics = announcement.nics or fewest
    if nics > fewest:
        raise InputError(f"nics is {nics}, but {min(servers, key=len)[0].name} has {fewest}")
    gpus = min(server[0].gpus or ranks for server in servers)
    if ranks > gpus:
        raise InputError(f"the job has {ranks} ranks on each host, but a server has only {gpus} GPUs")
    seats = tuple(Nic(server, rail) for server in range(announcement.size) for rail in range(nics))
    return Seating(seats, nics, ranks, ranks if announcement.nics else gpus)


def library_of(announcement: Announcement, seating: Seating) -> Library:
    """Unset, it is a first guess: RoCE, and servers with several NICs, are for GPUs."""
    for_gpus = announcement.transport == "roce" or any(nic.rail for nic in seating.nics)
    return announcement.library or ("nccl" if for_gpus else "gloo")


def is_roce(announcement: Announcement, library: Library) -> bool:
    return announcement.transport == "roce" if announcement.transport else library == "nccl"


def _nic(fabric: Fabric, host: Host) -> Nic:
    server = host.server or host.name
    return Nic(fabric.host_number[server], fabric.servers[server].index(host))


def _largest_servers(fabric: Fabric, count: int) -> list[list[Host]]:
    if count > len(fabric.servers):
        plain = len(fabric.servers) == len(fabric.hosts)
        unit, advice = ("hosts", "") if plain else ("servers", "; for several ranks on each, set ranks_per_host")
        raise InputError(
            f"the job is too large: it needs {count} {unit}, and {fabric.name} has {len(fabric.servers)}{advice}"
        )
    return sorted(fabric.servers.values(), key=len, reverse=True)[:count]
