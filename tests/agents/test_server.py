"""The agent as a process, over real ZeroMQ sockets."""

import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from agents import server
from agents.server import reply, serve
from controller.agent.advisor import AgentAdvisor
from controller.agent.client import AgentClient, AgentError, AgentRefusal
from controller.agent.process import AgentProcess
from controller.status import Status
from netmodel.control.automation.advisor import NotNow
from netmodel.errors import InputError
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from runtime.messages import AskPlan, AskTables, Offer, PlanMessage, Prepare, RoutesMessage, TopologyMessage
from runtime.settings import Address, Settings
from tests.controller.rig import until

PAPER = TopologyMessage.of(Topology.initial(load_fabric("paper")))
PREPARE = Prepare(network=PAPER, router="ksp", planner="static")


def keys(folder):
    subprocess.run([sys.executable, "-m", "mirrorplane", "keys", folder], check=True)
    return folder


def test_with_curve_only_the_controller_that_holds_the_keys_is_answered(tmp_path):
    ours, theirs = keys(tmp_path / "ours"), keys(tmp_path / "theirs")
    (theirs / "agent.key").write_bytes((ours / "agent.key").read_bytes())
    with ExitStack() as stack:
        stack.callback((agent := AgentProcess(Settings(curve_keys=ours))).stop)
        client = stack.enter_context(closing(AgentClient(agent.address, ours)))
        assert "radrl" in client.ask(PREPARE, Offer, 60).planners
        for stranger in (AgentClient(agent.address, theirs), AgentClient(agent.address)):
            with pytest.raises(AgentError, match="no answer"):
                stranger.ask(PREPARE, Offer, 0.3)
        with pytest.raises(AgentRefusal, match="unknown router 'ospf'"):
            client.ask(PREPARE.model_copy(update={"router": "ospf"}), Offer, 60)


def test_a_slow_plan_holds_up_no_other_answer(monkeypatch):
    asked, done = threading.Event(), threading.Event()
    slow = SimpleNamespace(plan=lambda problem: asked.set() or done.wait(60) * [])
    monkeypatch.setattr(server, "_planner", lambda name: slow)
    with socket.create_server(("127.0.0.1", 0)) as free:
        client = AgentClient(Address(*free.getsockname()))
    threading.Thread(target=serve, args=(client.address,), daemon=True).start()
    with ThreadPoolExecutor() as pool:
        question = AskPlan(network=PAPER, planner="slow", flows=[], protected=frozenset())
        plan = pool.submit(client.another().ask, question, PlanMessage, 60)
        assert asked.wait(60)
        assert client.ask(AskTables(network=PAPER, router="ksp"), RoutesMessage, 30).tables and not plan.done()
        done.set()
        assert plan.result().circuits == []


def test_the_controllers_own_agent_is_started_again_when_it_dies():
    with ExitStack() as stack:
        stack.callback((agent := AgentProcess(Settings())).stop)
        (first := agent._process).kill()
        until(lambda: agent._process is not first)
        assert not stack.enter_context(closing(AgentClient(agent.address))).ask(PREPARE, Offer, 60).splits


@pytest.mark.parametrize("open_door", [serve, AgentClient])
def test_beyond_loopback_neither_side_starts_without_keys(open_door):
    with pytest.raises(InputError, match="beyond loopback"):
        open_door(Address("0.0.0.0", 0))


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="cannot listen"):
        serve(Address(*taken.getsockname()))


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"\x80\x04K\x01.",
        b"[" * 100_000,
        b'{"ask": "plan"}',
        PREPARE.model_dump_json().replace("s1", "s2").encode(),
    ],
    ids=["empty", "pickle", "deep", "incomplete", "impossible"],
)
def test_a_bad_message_gets_a_refusal(message):
    assert json.loads(reply(message))["error"]


HANGS_ONCE = """
import pathlib, time
from mirrorplane import Planner

class Hangs(Planner):
    def plan(self, problem):
        mark = pathlib.Path(__file__).with_name("hung")
        if not mark.exists():
            mark.touch()
            time.sleep(300)
        return [circuit.pair for circuit in problem.topology.circuits]
"""


def test_an_agent_whose_planner_hangs_says_so_and_starts_anew(tmp_path):
    (tmp_path / "hangs.py").write_text(HANGS_ONCE)
    settings = Settings(planner=f"{tmp_path / 'hangs.py'}:Hangs", agent_timeout_s=2)
    topology, status = Topology.initial(load_fabric("paper")), Status()
    with ExitStack() as stack:
        stack.callback((agent := AgentProcess(settings)).stop)
        advisor = AgentAdvisor(topology.fabric, settings, agent.client, status, print, lambda news: None)
        advisor.worker.start()
        stack.callback(advisor.worker.stop)
        until(lambda: advisor.available)
        with pytest.raises(NotNow):
            advisor.plan(topology, [], settings.planner)
        until(lambda: "the planner hangs" in (status.health["agent"] or ""))
        until(lambda: status.health["agent"] is None)
        assert len(advisor.plan(topology, [], settings.planner)) == 4


def test_an_agent_that_answers_nothing_is_replaced():
    with ExitStack() as stack:
        stack.callback((agent := AgentProcess(Settings())).stop)
        (frozen := agent._process).send_signal(signal.SIGSTOP)
        agent.client.unanswered_s = 44.9
        with pytest.raises(AgentError):
            agent.client.ask(PREPARE, Offer, 0.2)
        until(lambda: agent._process is not frozen)
        assert frozen.returncode == -signal.SIGKILL
