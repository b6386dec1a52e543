"""The connection to one switch, usable from any thread: send messages, and wait for the answers."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from controller.openflow.entries import BARRIER, encode
from controller.openflow.features import ALL_TABLES
from controller.openflow.framework import ofp, parser

ANSWER_TIMEOUT_S = 5.0


class SwitchError(Exception):
    """A switch refused a message, or did not answer."""


class Answer:
    """The messages with which a switch answers one request. Never wait for it inside an event handler."""

    def __init__(self, channel: "Channel", until_barrier: bool) -> None:
        self.channel = channel
        self.until_barrier = until_barrier
        """Whether more may follow an error, since the request had several messages."""
        self.parts: list[Any] = []
        self.errors: list[Any] = []
        self.done: Future[None] = Future()

    @property
    def entries(self) -> list[Any]:
        """Those of a statistics reply."""
        return [entry for part in self.parts for entry in part.body]

    def wait(self, timeout_s: float = ANSWER_TIMEOUT_S) -> list[Any]:
        try:
            self.done.result(timeout_s)
        except TimeoutError:
            self.channel.hang_up()
            raise SwitchError(f"switch {self.channel.dpid:#x} did not answer in {timeout_s:g} s") from None
        return self.parts


class Channel:
    def __init__(self, dpid: int, send: Callable[[bytes], None], hang_up: Callable[[], None]) -> None:
        self.dpid = dpid
        self.send = send
        self.send_at_once: Callable[[bytes], None] = lambda data: self.send(data)
        """Even while other messages wait, because the controller may have been replaced."""
        self.hang_up = hang_up
        self.closed = False
        self.description: str | None = None
        """What the switch calls itself, once it has said."""
        self.table_count = ALL_TABLES
        self.ports_up: dict[int, bool] = {}
        self._xids = itertools.count(1)
        self._answers: dict[int, Answer] = {}

    def ask(self, request: Any) -> Answer:
        """Send a request that was made for `ANY_SWITCH`."""
        return self._send([encode(request)], until_barrier=False)

    def barrier(self, messages: Iterable[bytes]) -> Answer:
        """Send encoded messages. The answer comes once the switch has carried out or refused each of them."""
        return self._send(messages, until_barrier=True)

    def receive(self, message: Any) -> bool:
        """Take a reply or an error from the switch. False if no request of ours was waiting for it."""
        answer = self._answers.get(message.xid)
        if answer is None:
            return False
        if isinstance(message, parser.OFPErrorMsg):
            answer.errors.append(message)
            last = not answer.until_barrier or bytes(message.data[1:2]) == BARRIER[1:2]
        else:
            answer.parts.append(message)
            last = not getattr(message, "flags", 0) & ofp.OFPMPF_REPLY_MORE
        if last:
            self._finish(message.xid, f"refused a request: {describe(answer.errors[0])}" if answer.errors else None)
        return True

    def close(self) -> None:
        self.closed = True
        for xid in list(self._answers):
            self._finish(xid, "disconnected")

    def _send(self, messages: Iterable[bytes], until_barrier: bool) -> Answer:
        """All get one transaction id, which their errors repeat. Only the last barrier gets it, and ends the answer."""
        xid, answer = next(self._xids) % 2**31 + 1, Answer(self, until_barrier)
        stamp = xid.to_bytes(4)
        stamped = [message if message == BARRIER else message[:4] + stamp + message[8:] for message in messages]
        self._answers[xid] = answer
        self.send(b"".join(stamped) + (BARRIER[:4] + stamp) * until_barrier)
        if self.closed:
            self.close()
        return answer

    def _finish(self, xid: int, fault: str | None = None) -> None:
        if answer := self._answers.pop(xid, None):
            if fault:
                answer.done.set_exception(SwitchError(f"switch {self.dpid:#x} {fault}"))
            else:
                answer.done.set_result(None)


def describe(error: Any) -> str:
    return ofp.ofp_error_code_to_str(error.type, getattr(error, "code", None) or 0)
