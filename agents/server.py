"""The agent: answers the controller's questions over ZeroMQ. It keeps no state but loaded models."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import zmq
from pydantic import BaseModel, ValidationError
from zmq.auth import load_certificate
from zmq.auth.thread import ThreadAuthenticator

from agents import catalogue
from agents.watchdog import planning_s, watched
from netmodel.errors import InputError, UserCodeError, explain
from netmodel.formats.documents import Strict
from netmodel.formats.python_file import PythonName
from netmodel.planning.planner import Problem, countdown
from netmodel.planning.proposal import warm_up
from netmodel.routing.placement import place
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ksp
from netmodel.traffic.flows import demand_matrix
from runtime.messages import (
    MAX_MESSAGE_BYTES,
    QUESTION,
    AskPlacement,
    AskPlan,
    AskTables,
    Offer,
    PlanMessage,
    Prepare,
    Question,
    Refusal,
    RoutesMessage,
)
from runtime.settings import Address

log = logging.getLogger(__name__)
_router = lru_cache(16)(catalogue.load_router)
_planner = lru_cache(16)(catalogue.load_planner)


def _with_own_files(question: Question, own: Sequence[str]) -> Question:
    """A Python file's name in a message only picks among the agent's own, so no message can make it run another."""
    files = {file.label: name for name in own if (file := PythonName.parse(name))}
    names = {}
    for key in ("router", "planner"):
        if file := PythonName.parse(name := getattr(question, key, "")):
            if file.label not in files:
                raise InputError(
                    f"unknown {key} {file.label!r}: the agent runs only files that it was started with; "
                    f"give it --{key} too"
                )
            names[key] = name if name in own else files[file.label]
    return question.model_copy(update=names)


def answer(question: Question) -> Strict:
    with watched("load", loading=True):
        _router(question.router)
        if isinstance(question, AskPlan):
            _planner(question.planner)
    with watched(question.ask, loading=isinstance(question, Prepare)):
        return _answer(question)


def _answer(question: Question) -> Strict:
    topology = question.network.topology()
    hosts = list(topology.fabric.host)
    match question:
        case Prepare(router=router, planner=planner):
            _router(router).tables(topology, {}, hosts[:1])
            # With nothing to rewire, the planner's name need only be right.
            if topology.fabric.uplinks or planner not in catalogue.planners():
                warm_up(_planner(planner), Problem(topology, demand_matrix(topology.fabric, ())))
            return Offer(
                routers=list(catalogue.routers()),
                planners=list(catalogue.planners()),
                splits=_router(router).splits,
                planning_s=planning_s(),
            )
        case AskTables(router=router):
            return RoutesMessage.of(Routes(_router(router).tables(topology, {}, hosts)))
        case AskPlacement(router=router, utilization=light, flows=flows, current=current):
            return RoutesMessage.of(*place(_router(router), topology, dict(light), flows, current.routes()))
        case AskPlan(planner=planner, flows=flows, protected=protected, time_s=time_s, router=router, k=k):
            time_left_s = countdown(time_s, time.monotonic)
            demand_mbps = demand_matrix(topology.fabric, flows)
            routing = Ksp(k) if router == "ksp" else _router(router)
            problem = Problem(topology, demand_mbps, tuple(flows), protected, 0.0, time_left_s, routing)
            return PlanMessage(circuits=list(_planner(planner).plan(problem)))


def reply(message: bytes, own: Sequence[str] = ()) -> bytes:
    """The answer to one message. Nothing in a message or a model ends the server."""
    result: Strict
    try:
        result = answer(_with_own_files(QUESTION.validate_json(message), own))
    except ValidationError as error:
        result = Refusal(error=explain(error), bad_input=False)
    except InputError as error:
        result = Refusal(error=str(error), bad_input=True)
    except UserCodeError as error:
        log.error("%s", error)
        result = Refusal(error=str(error), bad_input=True)
    except Exception as error:
        log.exception("could not answer")
        result = Refusal(error=f"{type(error).__name__}: {error}", bad_input=False)
    return result.model_dump_json().encode()


def serve(address: Address, curve_keys: Path | None = None, own: Sequence[str] = ()) -> None:
    """Answer until the process ends. `own` has the router and planner of the agent's settings."""
    if curve_keys is None and not address.loopback:
        raise InputError(f"{address} is beyond loopback: make keys with `mirrorplane keys` and set curve_keys")
    context: zmq.Context = zmq.Context.instance()
    socket = context.socket(zmq.ROUTER)
    socket.maxmsgsize, socket.linger, socket.ipv6 = MAX_MESSAGE_BYTES, 0, ":" in address.host
    try:
        if curve_keys:
            public, secret = load_certificate(curve_keys / "agent.key_secret")
            socket.curve_publickey, socket.curve_secretkey, socket.curve_server = public, secret or b"", True
            authenticator = ThreadAuthenticator(context)
            authenticator.start()
            authenticator.configure_curve(location=curve_keys)
        socket.bind(f"tcp://{address}")
    except (OSError, ValueError, zmq.ZMQError) as error:
        raise InputError(f"the agent cannot listen on {address}: {error}") from None
    log.info("agent listening on %s", address)
    _answer_all(socket, own)


def _answer_all(socket: zmq.Socket, own: Sequence[str]) -> None:
    """Plans are made on a thread of their own, so that a slow planner holds up no route."""
    planner = socket.context.socket(zmq.PAIR)
    planner.bind(address := f"inproc://planner-{id(socket)}")
    threading.Thread(target=_make_plans, args=(socket.context, address, own), name="planner", daemon=True).start()
    while True:
        readable, _, _ = zmq.select([socket, planner], [], [])
        if planner in readable:
            socket.send_multipart(planner.recv_multipart())
        if socket in readable:
            *envelope, message = frames = socket.recv_multipart()
            if _asks_for_plan(message):
                with suppress(zmq.Again):  # A planner that hangs has a full queue, and its askers time out.
                    planner.send_multipart(frames, zmq.NOBLOCK)
            else:
                socket.send_multipart([*envelope, reply(message, own)])


def _make_plans(context: zmq.Context, address: str, own: Sequence[str]) -> None:
    socket = context.socket(zmq.PAIR)
    socket.connect(address)
    while True:
        *envelope, message = socket.recv_multipart()
        socket.send_multipart([*envelope, reply(message, own)])


class _Topic(BaseModel):
    ask: str


def _asks_for_plan(message: bytes) -> bool:
    try:
        return _Topic.model_validate_json(message).ask == "plan"
    except ValidationError:
        return False
