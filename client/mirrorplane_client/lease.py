"""Keeps a job announced for as long as its process lives, however that ends."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any

from mirrorplane_client.api import JobsClient, NoReplyError, RefusedError

LEASE_S = 30.0
WITHDRAWAL_S = 2.0

_RENEWALS = 3  # In the length of a lease.
_ADMISSION_S = 120.0
_NEWS_S = 1.0

log = logging.getLogger("mirrorplane")  # A filter could turn `warnings.warn` into an exception.


class Lease:
    def __init__(
        self, client: JobsClient, name: str, body: dict[str, Any], heard: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        """`heard` is given every reply. With it, renewals come often, since they bring news."""
        self._client, self._name, self._heard = client, name, heard
        self._body = self._sent = body
        self._digest = ""
        self._confirmed = self._ended = False
        self._wake = threading.Event()
        self._at_exit: Finalize | None = None

    def begin(self, timeout_s: float) -> dict[str, Any]:
        """Announce the job, and return the controller's reply."""
        try:
            reply = self._announce(timeout_s)
        except NoReplyError:  # A slow controller may yet accept it.
            self._hold()
            raise
        self._hold()
        return reply

    def replace(self, body: dict[str, Any]) -> None:
        """In the background."""
        self._body = body
        self._wake.set()

    def end(self) -> None:
        if self._at_exit:
            self._at_exit()

    def _hold(self) -> None:
        # Unlike atexit, this also runs in a rank that multiprocessing forked, and never in the rank's own children.
        self._at_exit = Finalize(None, self._withdraw, exitpriority=0)
        threading.Thread(target=self._keep, name="mirrorplane lease", daemon=True).start()

    def _announce(self, timeout_s: float) -> dict[str, Any]:
        body = self._body
        reply = self._client.put(self._name, body, timeout_s)
        self._sent, self._digest, self._confirmed = body, str(reply.get("digest", "")), True
        return self._told(reply)

    def _told(self, reply: dict[str, Any]) -> dict[str, Any]:
        if self._heard:
            self._heard(reply)
        return reply

    def _keep(self) -> None:
        every_s, warned = self._body["lease_s"] / _RENEWALS, not self._confirmed
        while not self._ended:
            self._wake.wait(min(every_s, _NEWS_S) if self._heard else every_s)
            self._wake.clear()
            try:
                self._renew(every_s)
                warned = False
            except RuntimeError as error:
                if not warned:
                    log.warning("mirrorplane: job %r is no longer announced as it is: %s", self._name, error)
                warned = True

    def _renew(self, timeout_s: float) -> None:
        """If the controller has lost the job, it is announced again. If another has taken its name, that one stays."""
        lost = False
        try:
            if not self._ended:
                self._told(self._client.put(self._name, None, timeout_s, self._digest))
        except RefusedError as error:
            lost = error.status == 404
            if not lost:
                raise
        if not self._ended and (lost or self._body is not self._sent):
            self._digest, earlier = "", self._digest  # Whether the new body arrives may never be known.
            try:
                self._announce(_ADMISSION_S)
            except RefusedError:
                self._digest = earlier
                raise

    def _withdraw(self) -> None:
        self._ended = True
        self._wake.set()
        try:
            self._client.delete(self._name, WITHDRAWAL_S, self._digest)
        except RuntimeError as error:
            if self._confirmed:
                log.warning("mirrorplane: job %r stays announced until its lease runs out: %s", self._name, error)
