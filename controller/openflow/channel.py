"""The connection to one switch, usable from any thread: send messages, and wait for the answers."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from controller.openflow.framework import ANY_SWITCH, ofp, parser
from controller.openflow.pipeline import encode

ANSWER_TIMEOUT_S = 5.0


class SwitchError(Exception):
    """A switch refused a message, or did not answer."""


class Answer:
    """The messages with which a switch answers one request. Never wait for it inside an event handler."""

    def __init__(self, channel: "Channel") -> None:
        self.channel = channel
        self.parts: list[Any] = []
        self.done: Future[None] = Future()

    def wait(self, timeout_s: float = ANSWER_TIMEOUT_S) -> list[Any]:
        try:
            self.done.result(timeout_s)
        except TimeoutError:
            self.channel.hang_up()
            raise SwitchError(f"switch {self.channel.dpid:#x} did not answer in {timeout_s:g} s") from None
        return self.parts

    def body(self) -> list[Any]:
        """The entries of a statistics reply."""
        return [entry for part in self.wait() for entry in part.body]


class Channel:
    def __init__(self, dpid: int, send: Callable[[bytes], None], hang_up: Callable[[], None]) -> None:
        self.dpid = dpid
        self.send = send
        self.hang_up = hang_up
        self.closed = False
        self.description: str | None = None
        """What the switch calls itself, once it has said."""
        self.ports_up: dict[int, bool] = {}
        self._xids = itertools.count(1)
        self._answers: dict[int, Answer] = {}

    def ask(self, request: Any, after: bytes = b"") -> Answer:
        """Send a request, made for `ANY_SWITCH`, behind any already encoded messages."""
        xid, answer = next(self._xids) % 2**31 + 1, Answer(self)
        data = after + encode(request, xid)
        self._answers[xid] = answer
        self.send(data)
        if self.closed:
            self.close()
        return answer

    def barrier(self, after: bytes) -> Answer:
        """Send the messages. The answer comes once the switch has carried them out."""
        return self.ask(parser.OFPBarrierRequest(ANY_SWITCH), after)

    def receive(self, message: Any) -> bool:
        """Take a reply or an error from the switch. False if no request of ours was waiting for it."""
        answer = self._answers.get(message.xid)
        if answer is None:
            return False
        if isinstance(message, parser.OFPErrorMsg):
            self._finish(message.xid, f"refused a request: {describe(message)}")
            return True
        answer.parts.append(message)
        if not getattr(message, "flags", 0) & ofp.OFPMPF_REPLY_MORE:
            self._finish(message.xid)
        return True

    def close(self) -> None:
        self.closed = True
        for xid in list(self._answers):
            self._finish(xid, "disconnected")

    def _finish(self, xid: int, fault: str | None = None) -> None:
        if answer := self._answers.pop(xid, None):
            if fault:
                answer.done.set_exception(SwitchError(f"switch {self.dpid:#x} {fault}"))
            else:
                answer.done.set_result(None)


def describe(error: Any) -> str:
    return ofp.ofp_error_code_to_str(error.type, getattr(error, "code", None) or 0)
