"""Interface metrics, under sFlow-RT's names, from one counter sample and the one before it."""

from dataclasses import dataclass

from collector.datagram import Counters, CounterSample

Value = float | str

_CASTS = ("ucastpkts", "multicastpkts", "broadcastpkts")
_SHORTEST_S = 0.05  # Samples closer together than this are ignored: arrival jitter would dominate the rate.


@dataclass
class PortCounters:
    counters: Counters
    updated_s: float
    metrics: dict[str, Value]


def updated(port: PortCounters | None, sample: CounterSample, counters: Counters, now_s: float) -> PortCounters:
    if port and now_s - port.updated_s < _SHORTEST_S:
        return port
    metrics: dict[str, Value] = {
        "ifindex": str(counters.ifindex),
        "ifspeed": counters.ifspeed,
        "ifadminstatus": "up" if counters.ifstatus & 1 else "down",
        "ifoperstatus": "up" if counters.ifstatus & 2 else "down",
    }
    if sample.name is not None:
        metrics["ifname"] = sample.name
    if sample.openflow:
        metrics["of_dpid"], metrics["of_port"] = f"{sample.openflow[0]:016x}", str(sample.openflow[1])
    if port:
        for way in ("ifin", "ifout"):
            metrics |= _rates(way, port.counters, counters, now_s - port.updated_s)
    return PortCounters(counters, now_s, metrics)


def _rates(way: str, before: Counters, after: Counters, span_s: float) -> dict[str, float]:
    """Empty if the counters were reset in between."""
    rates = {}
    for name in ("octets", *_CASTS, "discards", "errors"):
        modulus = 2**64 if name == "octets" else 2**32
        old, new = getattr(before, way + name), getattr(after, way + name)
        if modulus - 1 in (old, new):  # All ones stands for "unknown".
            continue
        if (step := (new - old) % modulus) >= modulus // 2:
            return {}
        rates[way + name] = step / span_s
    if packets := [rates[way + name] for name in _CASTS if way + name in rates]:
        rates[way + "pkts"] = sum(packets)
    if after.ifspeed and way + "octets" in rates:
        rates[way + "utilization"] = 800 * rates[way + "octets"] / after.ifspeed
    return rates
