"""The controller's client for sFlow-RT's REST API, which the collector also serves.

It keeps within what sFlow-RT documents: 20 flows a data source, and needs only `key` and `value` of an active flow.
"""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import requests

from netmodel.traffic.heavy import SMOOTHING_S, Measured, Ports
from runtime.settings import Address

WARM_S = 1 + 3 * SMOOTHING_S  # Samples are up to a second late, and then a rate rises to 95% of its value.
STALE_S = 2.5  # Switches that poll their counters every second are never silent for this long.
FLOWS_PER_PORT = 20
MAX_FLOWS = 20_000
_FAINTEST = {"bytes": 125.0, "frames": 0.01}  # A second. Fainter flows have ended, and are fading out.
_PORTS_S = 1.0  # Between readings of the table of ports.
_STALE_COUNTERS_MS = 65_000  # Two of the longest polling intervals in common use.

# Every hop samples a flow again. With the port in the key, the hops can be told apart without `dataSource`.
_KEYS = "ipsource,ipdestination,ipprotocol,inputifindex"
_DEFINITIONS = {
    f"mirrorplane_{name}": {"keys": _KEYS + ports, "value": value, "t": SMOOTHING_S, "n": FLOWS_PER_PORT}
    for name, value, ports in (
        ("bytes", "bytes", ""),
        ("frames", "frames", ""),
        ("tcp", "bytes", ",tcpsourceport,tcpdestinationport"),
        ("udp", "bytes", ",udpsourceport,udpdestinationport"),
    )
}

SwitchPort = tuple[int, int]  # A datapath id and an OpenFlow port number.
_Key = tuple[str, ...]


class SflowError(Exception):
    """The collector could not be reached, or its answer made no sense."""


@dataclass(frozen=True)
class Reading:
    flows: list[Measured]  # Largest first.
    age_s: float  # Since the newest datagram from any agent; infinite if there has been none.
    warm: bool  # False while the rates are still rising from zero.
    truncated: bool  # A limit on the number of flows was reached, so small ones may be missing.
    reporting: frozenset[int] | None = None  # The datapath ids whose counters are fresh. None if none has sent any.


class SflowClient:
    """With `host_ports`, the port of each host's address, a flow's rate is the one measured where it enters.

    Without, it is the largest over the flow's hops, which sampling noise makes a few percent too high.
    """

    def __init__(
        self,
        address: Address,
        token: str | None = None,
        timeout_s: float = 1.0,
        host_ports: Mapping[str, SwitchPort] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self._host_ports = host_ports or {}
        self._clock = clock
        self._http = requests.Session()
        self._http.trust_env = False
        if token:
            self._http.headers["Authorization"] = f"Bearer {token}"
        self._defined_s: float | None = None
        self._entries: dict[str, str] = {}  # The ifIndex of each host's port, on switches that are reporting.
        self._indices: dict[int, set[str]] = {}  # The ifIndexes of each such switch, if no other uses any of them.
        self._reporting: frozenset[int] | None = None
        self._entries_due_s = -math.inf

    def version(self) -> str:
        with self._understood():
            return self._request("GET", "/version").text.strip()

    def agents(self) -> dict[str, dict[str, Any]]:
        """What the collector says of each agent, by address. `lastSeen` is an age in ms."""
        with self._understood():
            return {name: dict(agent) for name, agent in (self._get("/agents/json") or {}).items()}

    def read(self) -> Reading:
        """The flows now. This defines them first where the collector lacks them, as after its restart."""
        with self._understood():
            defined_for_s = self._define()
            agents = self.agents().values()
            age_s = min((_amount(agent["lastSeen"]) / 1000 for agent in agents), default=math.inf)
            heard_for_s = max((_amount(agent["firstSeen"]) / 1000 for agent in agents), default=math.inf)
            (octets, agent_of), (frames, _) = self._active("bytes"), self._active("frames")
            if not octets:  # A definition that has just been lost may read as an idle network.
                defined_for_s = self._define()
            entries = self._entry_ports()
            hops: dict[_Key, dict[str, float]] = {}
            for key, value in octets.items():
                hops.setdefault(key[:3], {})[key[3]] = value
            flows, connections = [], self._connections({protocol for _, _, protocol in hops})
            for (src, dst, protocol), seen in hops.items():
                port = entries[src] if entries.get(src) in seen else max(seen, key=seen.__getitem__)
                count = frames.get((src, dst, protocol, port))
                size = seen[port] / count if count else 0.0
                last_hop_mbps = self._last_hop_mbps(dst, seen)
                own = connections.get((src, dst, protocol, port), {})
                flows.append(Measured(src, dst, int(protocol), seen[port] * 8e-6, size, last_hop_mbps, own))
            # A crowded port inside the fabric hides nothing if every flow is also seen where it enters.
            edge = set(entries.values()) if entries.keys() >= {flow.src_ip for flow in flows} else None
            crowds = Counter((agent_of[key], key[3]) for key in octets if edge is None or key[3] in edge)
            truncated = len(octets) >= MAX_FLOWS or any(n >= FLOWS_PER_PORT for n in crowds.values())
            flows.sort(key=lambda flow: -flow.mbps)
            return Reading(flows, age_s, min(defined_for_s, heard_for_s) >= WARM_S, truncated, self._reporting)

    def port_rates(self, within_s: float = math.inf) -> dict[SwitchPort, float]:
        """What each port sends, in Mbit/s, over its last polling interval, if that ended within so many seconds."""
        with self._understood():
            cells = (item for item in self._cells("ifoutoctets").items() if item[1]["lastUpdate"] < 1000 * within_s)
            return {port: _amount(cell["metricValue"]) * 8e-6 for port, cell in cells}

    def ports_up(self) -> dict[SwitchPort, bool]:
        """Whether each port that reports counters has carrier."""
        with self._understood():
            return {port: state == "up" for port, state in self._by_port("ifoperstatus").items()}

    def close(self) -> None:
        self._http.close()

    def _define(self) -> float:
        """For how long the definitions are known to have existed."""
        present = self._get("/flow/json")
        for name, wanted in _DEFINITIONS.items():
            found = present.get(name, {})
            same = all(str(found.get(field)) == str(value) for field, value in wanted.items())
            if not same or found.get("filter") or found.get("fs", ",") != ",":
                self._defined_s, self._entries_due_s = None, -math.inf
                self._request("PUT", f"/flow/{name}/json", json=wanted)
        if self._defined_s is None:
            self._defined_s = self._clock()
        return self._clock() - self._defined_s

    def _active(self, name: str) -> tuple[dict[_Key, float], dict[_Key, str | None]]:
        """Each flow's rate, and the agent that measured it if the collector says. Agents reuse ifIndex numbers."""
        query = {
            "maxFlows": MAX_FLOWS,
            "minValue": _FAINTEST["frames" if name == "frames" else "bytes"],
            "aggMode": "max",
        }
        listed = self._get(f"/activeflows/ALL/mirrorplane_{name}/json", params=query)
        flows = {tuple(flow["key"].split(",")): flow for flow in listed}
        return {k: _amount(flow["value"]) for k, flow in flows.items()}, {k: f.get("agent") for k, f in flows.items()}

    def _connections(self, protocols: set[str]) -> dict[_Key, dict[Ports, float]]:
        """For each flow at each port, the rates of its connections."""
        found: dict[_Key, dict[Ports, float]] = {}
        for name in (name for protocol, name in (("6", "tcp"), ("17", "udp")) if protocol in protocols):
            for key, value in self._active(name)[0].items():
                found.setdefault(key[:4], {})[int(key[4]), int(key[5])] = value * 8e-6
        return found

    def _entry_ports(self) -> dict[str, str]:
        if self._host_ports and self._clock() >= self._entries_due_s:
            cells = self._cells("ifindex")
            self._reporting = _reporting(cells)
            indices = {port: str(cell["metricValue"]) for port, cell in cells.items()}
            uses, self._indices = Counter(indices.values()), {dpid: set() for dpid in self._reporting or ()}
            fresh = {port: index for port, index in indices.items() if port[0] in self._indices}
            for (dpid, _), index in fresh.items():
                self._indices[dpid].add(index)
            self._indices = {dpid: own for dpid, own in self._indices.items() if all(uses[i] == 1 for i in own)}
            self._entries = {ip: fresh[port] for ip, port in self._host_ports.items() if port in fresh}
            self._entries_due_s = self._clock() + _PORTS_S
        return self._entries

    def _last_hop_mbps(self, dst_ip: str, seen: Mapping[str, float]) -> float | None:
        """What enters the destination's switch, by any of its ports."""
        dpid, _ = self._host_ports.get(dst_ip, (-1, 0))
        if dpid not in self._indices:
            return None
        return sum(value for index, value in seen.items() if index in self._indices[dpid]) * 8e-6

    def _by_port(self, metric: str) -> dict[SwitchPort, Any]:
        return {port: cell["metricValue"] for port, cell in self._cells(metric).items()}

    def _cells(self, metric: str) -> dict[SwitchPort, Any]:
        rows = self._get(f"/table/ALL/of_dpid,of_port,{metric}/json")
        whole = [row for row in rows if all("metricValue" in cell for cell in row)]
        # A port that was made anew is listed twice for a while. The newer one comes last, and wins.
        return {
            (int(dpid["metricValue"], 16), int(port["metricValue"])): cell
            for dpid, port, cell in sorted(whole, key=lambda row: -row[2]["lastUpdate"])
            if cell["lastUpdate"] < _STALE_COUNTERS_MS
        }

    def _get(self, path: str, **options: Any) -> Any:
        return self._request("GET", path, **options).json()

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        url = f"http://{self.address}{path}"
        reply = self._http.request(method, url, timeout=self.timeout_s, allow_redirects=False, **options)
        if reply.status_code >= 300:
            raise SflowError(f"{method} {url} failed with status {reply.status_code}: {reply.text!r:.120}")
        return reply

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except requests.Timeout:
            raise SflowError(f"no answer from the collector at {self.address} in {self.timeout_s:g} s") from None
        except requests.ConnectionError:
            raise SflowError(f"no connection to the collector at {self.address}") from None
        except (
            OSError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise SflowError(f"the answer from {self.address} is not sFlow-RT's: {error!r:.120}") from None


def _reporting(cells: Mapping[SwitchPort, Any]) -> frozenset[int] | None:
    """The switches whose newest counters are fresh, or not much older than most switches' are."""
    ages_s: dict[int, float] = {}
    for (dpid, _), cell in cells.items():
        ages_s[dpid] = min(_amount(cell["lastUpdate"]) / 1000, ages_s.get(dpid, math.inf))
    if not ages_s:
        return None
    limit_s = max(STALE_S, 2 * statistics.median_low(ages_s.values()))
    return frozenset(dpid for dpid, age_s in ages_s.items() if age_s <= limit_s)


def _amount(value: Any) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError(f"{value!r} is not a rate or an age")
    return number
