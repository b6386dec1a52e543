"""How ranks pass their reports to rank 0, and get the controller's reply: through the job's key-value store.

A wait on the store can be given up, whereas an unfinished collective breaks its group. The store may outlive a restart
of the workers, so nothing here counts on what an earlier run left in it.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from mirrorplane_client.reports import RankReport
from mirrorplane_client.rings import ChosenRing

Reply = dict[str, Any]


class Meeting:
    def __init__(self, name: str) -> None:
        if not dist.is_initialized():
            raise RuntimeError("call init_process_group first")
        self.rank, self._ranks, self._name = dist.get_rank(), dist.get_world_size(), name
        self._reports: list[RankReport] = []
        self._changes_seen = self._changes_read = 0
        self._offered: list[ChosenRing] | None = None

    @property
    def _store(self) -> dist.Store:
        """It is not kept, since that would keep its port after `destroy_process_group`."""
        return dist.PrefixStore(f"mirrorplane/{self._name}", dist.distributed_c10d._get_default_store())

    def hold(
        self, report: Callable[[], RankReport], ask: Callable[[list[RankReport]], Reply], timeout_s: float
    ) -> Reply | None:
        """Every rank calls this. Rank 0 calls `ask`, and raises whatever goes wrong."""
        store, ticket = self._store, uuid.uuid4().hex
        try:
            said = json.dumps([ticket, report()])
        except Exception as error:
            said = json.dumps([ticket, f"rank {self.rank}: {error}"])
        store.delete_key(f"change/{self.rank}")
        store.set(f"report/{self.rank}", said)
        if self.rank:
            return json.loads(store.get("reply")) if _arrive(store, [ticket], 2 * timeout_s) else None
        keys = [f"report/{rank}" for rank in range(self._ranks)]
        present = keys if _arrive(store, keys, timeout_s) else [key for key in keys if store.check([key])]
        found = [json.loads(text) for text in store.multi_get(present)]
        for key in present:
            store.delete_key(key)
        reply = None
        try:
            self._reports = _checked([report for _, report in found], self._ranks, timeout_s)
            self._changes_seen = self._changes_read = store.add("changes", 0)
            reply = ask(self._reports)
        finally:
            store.set("reply", json.dumps(reply))
            for ticket, _ in found:
                store.set(ticket, "answered")
        return reply

    def offer_rings(self, rings: list[ChosenRing]) -> None:
        """For rank 0: those of all flexible groups."""
        if rings != self._offered:
            self._store.set("rings", json.dumps(rings))
            self._offered = rings

    def offered_rings(self, ranks: tuple[int, ...]) -> list[ChosenRing]:
        store = self._store
        rings = json.loads(store.get("rings")) if store.check(["rings"]) else []
        return [ChosenRing(*ring) for ring in rings if sorted(ring[0]) == sorted(ranks)]

    def report_change(self, report: RankReport) -> None:
        """No rank waits for it."""
        store = self._store
        store.set(f"change/{self.rank}", json.dumps(report))
        store.add("changes", 1)

    def changed_reports(self) -> list[RankReport] | None:
        """For rank 0, once a step. All ranks' reports, if some have changed and a step has passed with no more."""
        store, before = self._store, self._changes_seen
        self._changes_seen = store.add("changes", 0)
        if self._changes_seen != before or self._changes_seen == self._changes_read:
            return None
        self._changes_read = self._changes_seen
        for rank in range(self._ranks):
            if store.check([f"change/{rank}"]):
                self._reports[rank] = RankReport.from_json(json.loads(store.get(f"change/{rank}")))
        return self._reports


def _arrive(store: dist.Store, keys: list[str], timeout_s: float) -> bool:
    """The store's own wait would print errors of its own when it gives up."""
    started = time.monotonic()
    while not store.check(keys):
        waited_s = time.monotonic() - started
        if waited_s >= timeout_s:
            return False
        time.sleep(min(0.01 + waited_s / 10, 0.2))
    return True


def _checked(reports: list[Any], ranks: int, timeout_s: float) -> list[RankReport]:
    for report in reports:
        if isinstance(report, str):
            raise RuntimeError(report)
    if len(reports) < ranks:
        raise RuntimeError(f"not every rank reported within {timeout_s:g} s; make the same call on all of them")
    return [RankReport.from_json(report) for report in reports]
