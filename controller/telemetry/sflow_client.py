"""The controller's client for sFlow-RT's REST API, which the collector also serves.

It keeps within what sFlow-RT documents: 20 flows a data source, and needs only `key` and `value` of an active flow.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import requests

from controller.telemetry.pace import LONGEST_SMOOTHING_S, PATIENT_S, STALE_S, Periods, Sampling
from netmodel.traffic.flows import Ports
from netmodel.traffic.heavy import SMOOTHING_S, Measured
from runtime.settings import Address

WARM_S = 1 + 3 * SMOOTHING_S  # Samples are up to a second late, and then a rate rises to 95% of its value.
FLOWS_PER_PORT = 20
MAX_FLOWS = 100_000
_MANY_FLOWS_PATIENCE = 10  # A collector that has just answered a small question may take longer to list its flows.
_LEAST_DATAGRAMS = 10  # Received ones, from which the part that is lost is told.
_FAINTEST = {"bytes": 125.0, "frames": 0.01}  # A second. Fainter flows have ended, and are fading out.
_FADED = 0.25  # Of a later hop's rate. The tracker takes a flow to have ended only once its rate has fallen further.
_PORTS_S = 1.0  # Between readings of the table of ports.

# Every hop samples a flow again. With the port in the key, the hops can be told apart without `dataSource`.
_KEYS = "ipsource,ipdestination,ipprotocol,inputifindex"
_DEFINITIONS = {
    f"mirrorplane_{name}": {"keys": _KEYS + ports, "value": value, "n": FLOWS_PER_PORT}
    for name, value, ports in (
        ("bytes", "bytes", ""),
        ("frames", "frames", ""),
        ("tcp", "bytes", ",tcpsourceport,tcpdestinationport"),
        ("udp", "bytes", ",udpsourceport,udpdestinationport"),
    )
}

SwitchPort = tuple[int, int]  # A datapath id and an OpenFlow port number.
Interface = tuple[str, str]  # An agent's address and an ifIndex.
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
    stale_s: float = STALE_S  # The age past which the agents have fallen silent, by their own periods.
    slowness: float = 1.0  # How many times longer than `SMOOTHING_S` the rates are smoothed.
    lost: float = 0.0  # The part of the latest datagrams that did not reach the collector.


class SflowClient:
    """With `host_ports`, the port of each host's address, a flow's rate is the one measured where it enters.

    Without, it is the largest over the flow's hops, which sampling noise makes a few percent too high.

    `interfaces` names the ports of switches that send no OpenFlow port record. With `link_mbps`, rates are smoothed
    for longer where a link of that rate gives too few samples.
    """

    def __init__(
        self,
        address: Address,
        token: str | None = None,
        timeout_s: float = 1.0,
        host_ports: Mapping[str, SwitchPort] | None = None,
        clock: Callable[[], float] = time.monotonic,
        interfaces: Mapping[Interface, SwitchPort] | None = None,
        link_mbps: float = math.inf,
        authority: str | bool = False,
    ) -> None:
        """With an `authority`, as requests takes it, it speaks TLS."""
        self.address = address
        self.timeout_s = timeout_s
        self._host_ports = host_ports or {}
        self._clock = clock
        self._interfaces = interfaces or {}
        self._periods, self._sampling = Periods(), Sampling(link_mbps)
        self._smoothing_s: float | None = None
        self._whole_seconds = False  # sFlow-RT's manual allows a fraction for `t`, and its OpenAPI file does not.
        self._fraction_sent = False
        self._agent_of: dict[int, str] = {}  # For each switch that has an agent to itself.
        self._http = requests.Session()
        self._http.trust_env, self._http.verify = False, authority or True
        self._url = f"{'https' if authority else 'http'}://{address}"
        self._datagrams, self._lost_part = (0.0, 0.0), 0.0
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
            by_address = self.agents()
            agents = by_address.values()
            age_s = min((_amount(agent["lastSeen"]) / 1000 for agent in agents), default=math.inf)
            heard_for_s = max((_amount(agent["firstSeen"]) / 1000 for agent in agents), default=math.inf)
            (octets, agent_of), (frames, _) = self._active("bytes"), self._active("frames")
            if not octets:  # A definition that has just been lost may read as an idle network.
                defined_for_s = self._define()
            entries = self._entry_ports(by_address)
            hops: dict[_Key, dict[str, float]] = {}
            for key, value in octets.items():
                hops.setdefault(key[:3], {})[key[3]] = value
            flows, connections = [], self._connections({protocol for _, _, protocol in hops})
            at_agent = cache(lambda agent: self._active("bytes", agent)[0])
            for (src, dst, protocol), seen in hops.items():
                port = _measuring_port(seen, entries.get(src))
                count = frames.get((src, dst, protocol, port))
                size = seen[port] / count if count else 0.0
                last_hop_mbps = self._last_hop_mbps((src, dst, protocol), seen, at_agent)
                own = connections.get((src, dst, protocol, port), {})
                flows.append(Measured(src, dst, int(protocol), seen[port] * 8e-6, size, last_hop_mbps, own))
            # A crowded port inside the fabric hides nothing if every flow is also seen where it enters.
            edge = set(entries.values()) if entries.keys() >= {flow.src_ip for flow in flows} else None
            crowds = Counter((agent_of[key], key[3]) for key in octets if edge is None or key[3] in edge)
            truncated = len(octets) >= MAX_FLOWS or any(n >= FLOWS_PER_PORT for n in crowds.values())
            flows.sort(key=lambda flow: -flow.mbps)
            smoothing_s = self._wanted_t()
            # A long smoothing time is not waited out in full.
            warm = defined_for_s >= max(WARM_S, 1 + 2 * smoothing_s) and heard_for_s >= WARM_S
            samples = sum(_amount(agent.get("sFlowFlowSamples", 0)) for agent in agents)
            self._smoothing_s = self._sampling.smoothing_s(smoothing_s, self._clock(), samples, sum(frames.values()))
            stale_s = self._periods.longest_s if self._host_ports else STALE_S
            return Reading(
                flows, age_s, warm, truncated, self._reporting, stale_s, smoothing_s / SMOOTHING_S, self._lost(agents)
            )

    def port_rates(self, within_s: float = math.inf) -> dict[SwitchPort, float]:
        """What each port sends, in Mbit/s, over its last polling interval, if all that lies within so many seconds."""
        with self._understood():
            return {
                port: _amount(cell["metricValue"]) * 8e-6
                for port, cell in self._cells("ifoutoctets").items()
                if max(cell["lastUpdate"] / 1000, self._periods.limit_s(port[0]) / 2) <= within_s
            }

    def ports_up(self) -> dict[SwitchPort, bool]:
        """Whether each port that reports counters has carrier."""
        with self._understood():
            return {port: state == "up" for port, state in self._by_port("ifoperstatus").items()}

    def close(self) -> None:
        self._http.close()

    def _lost(self, agents: Collection[Mapping[str, Any]]) -> float:
        totals = [
            sum(_amount(agent.get(f"sFlowDatagrams{name}", 0)) for agent in agents) for name in ("Lost", "Received")
        ]
        lost, received = (now - before for now, before in zip(totals, self._datagrams, strict=True))
        if received < 0 or received >= _LEAST_DATAGRAMS:
            self._datagrams = totals[0], totals[1]
            self._lost_part = max(lost, 0) / (max(lost, 0) + received) if received > 0 else 0.0
        return self._lost_part

    def _define(self) -> float:
        """For how long the definitions are known to have existed."""
        present = self._get("/flow/json")
        t = float(present.get("mirrorplane_bytes", {}).get("t", SMOOTHING_S))
        if self._smoothing_s is None and t in range(1, LONGEST_SMOOTHING_S + 1):
            self._smoothing_s = t  # As an earlier controller found it right.
        self._whole_seconds |= self._fraction_sent and t != SMOOTHING_S
        self._fraction_sent = False
        for name, wanted in _DEFINITIONS.items():
            found = present.get(name, {})
            same = all(str(found.get(field)) == str(value) for field, value in wanted.items())
            same = same and float(found.get("t", 0)) == self._wanted_t()
            if not same or found.get("filter") or found.get("fs", ",") != ",":
                self._defined_s, self._entries_due_s = None, -math.inf
                self._put(name, wanted)
        if self._defined_s is None:
            self._defined_s = self._clock()
        return self._clock() - self._defined_s

    def _wanted_t(self) -> float:
        t = self._smoothing_s or SMOOTHING_S
        return math.ceil(t) if self._whole_seconds or t >= 1 else t

    def _put(self, name: str, definition: Mapping[str, Any]) -> None:
        self._fraction_sent = (t := self._wanted_t()) < 1
        try:
            self._request("PUT", f"/flow/{name}/json", json={**definition, "t": t})
        except SflowError:
            if not self._fraction_sent:
                raise
            self._request("PUT", f"/flow/{name}/json", json={**definition, "t": 1})
            self._whole_seconds = True

    def _active(self, name: str, agent: str = "ALL") -> tuple[dict[_Key, float], dict[_Key, str | None]]:
        """Each flow's rate, and the agent that measured it if the collector says. Agents reuse ifIndex numbers."""
        query = {
            "maxFlows": MAX_FLOWS,
            "minValue": _FAINTEST["frames" if name == "frames" else "bytes"],
            "aggMode": "max",
        }
        listed = self._get(f"/activeflows/{agent}/mirrorplane_{name}/json", params=query)
        flows = {tuple(flow["key"].split(",")): flow for flow in listed}
        return {k: _amount(flow["value"]) for k, flow in flows.items()}, {k: f.get("agent") for k, f in flows.items()}

    def _connections(self, protocols: set[str]) -> dict[_Key, dict[Ports, float]]:
        """For each flow at each port, the rates of its connections."""
        found: dict[_Key, dict[Ports, float]] = {}
        for name in (name for protocol, name in (("6", "tcp"), ("17", "udp")) if protocol in protocols):
            for key, value in self._active(name)[0].items():
                found.setdefault(key[:4], {})[int(key[4]), int(key[5])] = value * 8e-6
        return found

    def _entry_ports(self, agents: Mapping[str, Any]) -> dict[str, str]:
        if self._host_ports and self._clock() >= self._entries_due_s:
            rows = self._rows("ifindex")
            ages_s = {port or _interface(cell): _amount(cell["lastUpdate"]) / 1000 for port, cell in rows}
            self._periods.update(self._clock(), ages_s)  # type: ignore[arg-type]
            interfaces = {port: (cell.get("agent", ""), str(cell["metricValue"])) for port, cell in rows if port}
            interfaces |= {port: interface for interface, port in self._interfaces.items()}
            switches_of = Counter(agent for _, agent in {(port[0], agent) for port, (agent, _) in interfaces.items()})
            self._agent_of = {port[0]: agent for port, (agent, _) in interfaces.items() if switches_of[agent] == 1}
            # Any datagram from a switch's own agent shows that it reports, long before its next counters are due.
            heard_s = [
                (dpid, _amount(agents[a]["lastSeen"]) / 1000) for dpid, a in self._agent_of.items() if a in agents
            ]
            heard_s += [(port[0], ages_s[port]) for port, _ in rows if port]
            reporting = frozenset(dpid for dpid, age_s in heard_s if age_s <= self._periods.limit_s(dpid))
            self._reporting = reporting if interfaces else None
            uses, self._indices = (
                Counter(index for _, index in interfaces.values()),
                {dpid: set() for dpid in reporting},
            )
            fresh = {port: index for port, (_, index) in interfaces.items() if port[0] in reporting}
            for (dpid, _), index in fresh.items():
                self._indices[dpid].add(index)
            self._indices = {dpid: own for dpid, own in self._indices.items() if all(uses[i] == 1 for i in own)}
            self._entries = {ip: fresh[port] for ip, port in self._host_ports.items() if port in fresh}
            self._entries_due_s = self._clock() + _PORTS_S
        return self._entries

    def _last_hop_mbps(
        self, flow: _Key, seen: Mapping[str, float], at_agent: Callable[[str], Mapping[_Key, float]]
    ) -> float | None:
        """What enters the destination's switch, by any of its ports. Only UDP is worth a further request."""
        dpid, _ = self._host_ports.get(flow[1], (-1, 0))
        if dpid in self._indices:
            return sum(value for index, value in seen.items() if index in self._indices[dpid]) * 8e-6
        if flow[2] == "17" and dpid in self._agent_of and dpid in (self._reporting or ()):
            return sum(at_agent(self._agent_of[dpid]).get((*flow, index), 0.0) for index in seen) * 8e-6
        return None

    def _by_port(self, metric: str) -> dict[SwitchPort, Any]:
        return {port: cell["metricValue"] for port, cell in self._cells(metric).items()}

    def _cells(self, metric: str) -> dict[SwitchPort, Any]:
        return {port: cell for port, cell in self._rows(metric) if port}

    def _rows(self, metric: str) -> list[tuple[SwitchPort | None, Any]]:
        """Each port's metric. A port that was made anew is listed twice for a while. The newer one comes last."""
        rows = self._get(f"/table/ALL/of_dpid,of_port,{metric}/json")
        fresh = (row for row in rows if "metricValue" in row[2] and row[2]["lastUpdate"] < 1000 * PATIENT_S)
        found = []
        for dpid, number, cell in sorted(fresh, key=lambda row: -row[2]["lastUpdate"]):
            named = "metricValue" in dpid and "metricValue" in number
            own = (int(dpid["metricValue"], 16), int(number["metricValue"])) if named else None
            found.append((self._interfaces.get(_interface(cell), own), cell))
        return found

    def _get(self, path: str, **options: Any) -> Any:
        return self._request("GET", path, **options).json()

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        url = self._url + path
        timeout_s = self.timeout_s * (_MANY_FLOWS_PATIENCE if path.startswith("/activeflows") else 1)
        reply = self._http.request(method, url, timeout=timeout_s, allow_redirects=False, **options)
        if reply.status_code >= 300:
            raise SflowError(f"{method} {url} failed with status {reply.status_code}: {reply.text!r:.120}")
        return reply

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except requests.Timeout:
            raise SflowError(f"no answer from the collector at {self.address} in {self.timeout_s:g} s") from None
        except requests.exceptions.SSLError:
            raise SflowError(f"the collector at {self.address} has no certificate that http_ca vouches for") from None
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


def _measuring_port(rates: Mapping[str, float], entry: str | None) -> str:
    """The port by which a flow enters the fabric, or else its busiest hop.

    No hop carries more than enters. If one seems to, by far, the first switch has stopped sending samples. That shows
    here well before its counters are overdue.
    """
    busiest = max(rates, key=rates.__getitem__)
    return entry if entry and rates.get(entry, 0.0) > _FADED * rates[busiest] else busiest


def _interface(cell: Mapping[str, Any]) -> Interface:
    return cell.get("agent", ""), str(cell.get("dataSource"))


def _amount(value: Any) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError(f"{value!r} is not a rate or an age")
    return number
