"""The part of sFlow-RT's REST API that the collector serves. Maps a request to a status code and a body."""

import re
import time
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, Field, ValidationError

from collector import metrics
from collector.definition import Definition
from collector.flows import Rate, Source
from collector.store import Store
from netmodel.errors import InputError, explain

VERSION = "3.0-mirrorplane"
MAX_POLL_S = 300.0

Reply = tuple[int, Any]  # A string is sent as plain text, None as an empty body, and anything else as JSON.


class _ActiveQuery(BaseModel):
    maxFlows: int = Field(100, ge=0)
    minValue: float = Field(0.0, allow_inf_nan=False)
    aggMode: Literal["max", "sum"] = "max"
    filter: str = Field("*", max_length=1024)


class _LogQuery(BaseModel):
    flowID: int = -1
    maxFlows: int = Field(100, ge=0)
    timeout: float = Field(0.0, ge=0, allow_inf_nan=False)
    name: str | None = None


class Api:
    def __init__(self, store: Store, clock: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self._clock = clock

    def answer(self, method: str, target: str, body: bytes = b"") -> Reply:
        try:
            url = urlsplit(target)
            query = {name: ",".join(v) for name, v in parse_qs(url.query, max_num_fields=64).items()}
        except ValueError as error:
            return 400, f"bad URL: {error}"
        path = [unquote(part) for part in url.path.strip("/").split("/")]
        try:
            if method == "GET" and len(path) == 4 and path[::3] == ["activeflows", "json"]:
                return 200, self._active(_among(path[1]), path[2], _ActiveQuery.model_validate(query))
            with self._store.lock:
                return self._get(path, query) if method == "GET" else self._change(method, path, body)
        except ValidationError as error:
            return 400, explain(error)
        except InputError as error:
            return 400, str(error)

    def _change(self, method: str, path: list[str], body: bytes) -> Reply:
        match method, path:
            case "PUT", ["flow", name, "json"]:
                self._store.define(name, Definition.model_validate_json(body))
            case "DELETE", ["flow", name, "json"]:
                self._store.tables.pop(name, None)
            case _:
                return 405, "only /flow/{name}/json can be changed, with PUT or DELETE"
        return 204, None

    def _get(self, path: list[str], query: Mapping[str, str]) -> Reply:
        store, now_s = self._store, self._clock()
        match path:
            case ["version"]:
                return 200, VERSION
            case ["analyzer", "json"]:
                return 200, {
                    "sFlowDatagramsReceived": store.received,
                    "sFlowParseErrors": store.malformed,
                    "refusedPastLimits": store.refused + sum(table.refused for table in store.tables.values()),
                }
            case ["agents", "json"]:
                wanted = _among(query.get("agent", "ALL"))
                return 200, {name: agent.report(now_s) for name, agent in store.agents.items() if wanted(name)}
            case ["flow", "json"]:
                return 200, {name: t.definition.model_dump(exclude_none=True) for name, t in store.tables.items()}
            case ["flow", name, "json"] if name in store.tables:
                return 200, store.tables[name].definition.model_dump(exclude_none=True)
            case ["flows", "json"]:
                return 200, self._logged(_LogQuery.model_validate(query))
            case ["metrics", "json"]:
                found = metrics.dump(metrics.rows(store, _among("ALL"), {}, now_s), ["ALL"])
                return 200, {m["metricName"]: m["lastUpdate"] for m in sorted(found, key=lambda m: -m["lastUpdate"])}
            case ["metric", agent, "json"] if agent in store.agents:
                found = metrics.dump(metrics.rows(store, _among(agent), query, now_s), ["ALL"])
                return 200, {f"{m['dataSource']}.{m['metricName']}": m["metricValue"] for m in found}
            case [("metric" | "dump" | "table") as form, agents, listed, "json"]:
                names = metrics.split(listed)
                rows = metrics.rows(store, _among(agents), query, now_s, names)
                if form == "metric":
                    return 200, [metrics.statistic(rows, name) for name in names]
                return 200, metrics.dump(rows, names) if form == "dump" else metrics.table(rows, names)
        return 404, "not found"

    def _active(self, wanted: Callable[[str], bool], name: str, query: _ActiveQuery) -> list[dict[str, Any]]:
        """Listing many flows takes long, so datagrams are taken in meanwhile."""
        with self._store.lock:
            largest_flows = self._store.tables[name].largest(self._clock()) if name in self._store.tables else ()
        seen: dict[str, list[tuple[Rate, Source]]] = {}
        for source, rates in largest_flows:
            for rate in rates if wanted(source[0]) else ():
                seen.setdefault(rate.key, []).append((rate, source))
        flows: list[dict[str, Any]] = []
        for key, sightings in seen.items():
            largest, (agent, index) = max(sightings)
            value = largest.value if query.aggMode == "max" else sum(rate.value for rate, _ in sightings)
            if value >= query.minValue and (query.filter == "*" or fnmatchcase(key, query.filter)):
                flows.append(
                    {
                        "key": key,
                        "value": value,
                        "agent": agent,
                        "dataSource": str(index),
                        "flowN": len(sightings),
                    }
                )
        return sorted(flows, key=lambda flow: -flow["value"])[: query.maxFlows]

    def _logged(self, query: _LogQuery) -> list[dict[str, Any]]:
        """Newest first. With a timeout, waits for an entry after `flowID`."""
        log = self._store.log
        # An id above the newest one dates from before a collector restart, so that client gets the whole log.
        after = query.flowID if log and query.flowID <= log[-1][0] else -1

        def entries() -> list[dict[str, Any]]:
            epoch_s = time.time() - self._clock()
            return [
                {
                    "flowID": number,
                    "name": name,
                    "flowKeys": record.key,
                    "value": record.total,
                    "start": round(1000 * (epoch_s + record.start_s)),
                    "end": round(1000 * (epoch_s + record.end_s)),
                    "agent": record.source[0],
                    "dataSource": str(record.source[1]),
                }
                for number, name, record in reversed(log)
                if number > after and query.name in (None, name)
            ]

        return self._store.lock.wait_for(entries, min(query.timeout, MAX_POLL_S))[: query.maxFlows]


def _among(agents: str) -> Callable[[str], bool]:
    listed = set(re.split("[,;]", agents))
    return lambda agent: "ALL" in listed or agent in listed
