"""The controller's side of ZeroMQ. An agent may hang, die or talk nonsense; each is just an `AgentError`."""

import threading
from pathlib import Path
from typing import TypeVar

import zmq
from pydantic import TypeAdapter, ValidationError
from zmq.auth import load_certificate

from netmodel.errors import InputError, explain
from netmodel.formats.documents import Strict
from runtime.messages import MAX_MESSAGE_BYTES, Offer, PlanMessage, Question, Refusal, RoutesMessage
from runtime.settings import Address

Reply = TypeVar("Reply", bound=Strict)
_REPLY: TypeAdapter[Strict] = TypeAdapter(Offer | RoutesMessage | PlanMessage | Refusal)


class AgentError(Exception):
    """The agent gave no usable answer."""


class AgentRefusal(AgentError):
    """The agent is well, but the question names a model that it lacks or that does not fit the fabric."""


class AgentClient:
    def __init__(self, address: Address, curve_keys: Path | None = None) -> None:
        if curve_keys is None and not address.loopback:
            raise InputError(
                f"the agent at {address} is beyond loopback: make keys with `mirrorplane keys`, and set curve_keys"
            )
        self.address = address
        self._curve_keys = curve_keys
        self._keys: tuple[bytes, bytes | None, bytes] | None = None
        self._socket: zmq.Socket | None = None
        self._lock = threading.RLock()
        self.unanswered_s = 0.0
        """How long it has been waited for since its last answer."""
        if curve_keys:
            try:
                agent_key = load_certificate(curve_keys / "agent.key")[0]
                self._keys = (*load_certificate(curve_keys / "controller.key_secret"), agent_key)
            except (OSError, ValueError) as error:
                raise InputError(f"curve_keys: {error}") from None

    def another(self) -> "AgentClient":
        """A client of the same agent, whose questions do not wait for this one's."""
        return AgentClient(self.address, self._curve_keys)

    def ask(self, question: Question, expected: type[Reply], timeout_s: float) -> Reply:
        with self._lock:
            socket = self._socket = self._socket or self._connect()
            socket.send(question.model_dump_json().encode())
            if not socket.poll(round(timeout_s * 1000)):
                self.close()  # So that a late answer is never taken for that to the next question.
                self.unanswered_s += timeout_s
                raise AgentError(f"no answer from {self.address} within {timeout_s:g} s")
            data, self.unanswered_s = socket.recv_multipart()[-1], 0.0
        try:
            reply = _REPLY.validate_json(data)
        except ValidationError as error:
            raise AgentError(f"nonsense from {self.address}: {explain(error):.120}") from None
        if isinstance(reply, Refusal):
            raise (AgentRefusal if reply.bad_input else AgentError)(reply.error[:500])
        if not isinstance(reply, expected):
            raise AgentError(f"nonsense from {self.address}: the answer to another question")
        return reply

    def close(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
                self._socket = None

    def _connect(self) -> zmq.Socket:
        socket: zmq.Socket = zmq.Context.instance().socket(zmq.REQ)
        socket.maxmsgsize, socket.linger, socket.ipv6 = MAX_MESSAGE_BYTES, 0, ":" in self.address.host
        if self._keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self._keys  # type: ignore[assignment]
        socket.connect(f"tcp://{self.address}")
        return socket
