"""Planners and routers in a user's own file."""

import json
import re
import runpy
import shutil
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from agents.server import reply
from mirrorplane import InputError, Topology, load_fabric, load_planner, load_router, load_settings, plan
from mirrorplane import run_experiment as run
from mirrorplane.cli import main
from runtime.messages import AskPlan, Prepare, TopologyMessage
from tests.topo.live import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
PAPER = Topology.initial(load_fabric("paper"))
OWN = """from __future__ import annotations
from dataclasses import dataclass
from mirrorplane import Planner, Router, load_router
pass  # import

@dataclass(frozen=True)
class Ring(Planner):
    step: int = 1

    def __post_init__(self):
        pass  # constructor

    def plan(self, problem):
        print("thinking")
        pass  # plan
        yield from (("s1", "s2"), ["s2", "s3"], ("s3", "s4"), ("s4", "s1"))

class Plain(Router):
    def tables(self, topology, utilization, hosts):
        pass  # tables
        return load_router("ksp").tables(topology, utilization, hosts)
"""
PLAN = f"plan --demand {EXAMPLES}/demand.csv --planner mine.py:Ring"
ROUTE = f"route --pairs {EXAMPLES}/pairs.csv --router mine.py:Plain"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def typed(line, part="", code=""):
        (tmp_path / "mine.py").write_text(OWN.replace(f"pass  # {part}", code) if part else OWN)
        monkeypatch.setattr(sys, "argv", ["mirrorplane", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return typed


def test_commands_take_a_file(command):
    assert json.loads(command(f"{PLAN} --json")[1])["circuits"] == [
        ["s1", "s2"],
        ["s1", "s4"],
        ["s2", "s3"],
        ["s3", "s4"],
    ]
    found = json.loads(command(f"{ROUTE.removesuffix(':Plain')} --json")[1])
    assert set(found["outcomes"]) == {"delivered"} and not found["fallbacks"]


@pytest.mark.parametrize(
    ("line", "part", "code", "message"),
    [
        (PLAN, "import", "import absent", "line 4: ModuleNotFoundError"),
        (PLAN, "import", "def (", "line 4: SyntaxError"),
        (PLAN, "import", "exit(3)", "line 4: SystemExit: 3"),
        (PLAN, "constructor", "1 / 0", r"line 11: ZeroDivisionError: division by zero \(in '1 / 0'\)"),
        (PLAN, "plan", "problem.topology.distances('s9')", "line 15: KeyError: 's9'"),
        (PLAN, "plan", "yield 5", "line 13: plan must return pairs of switch names"),
        (ROUTE, "tables", "hosts[9]", "line 20: IndexError"),
        (ROUTE, "tables", "return None", "line 19: tables must return"),
        (f"job try {EXAMPLES}/job.yaml --fabric optical:8x2 --planner mine.py:Ring", "plan", "x", "line 15: NameError"),
        ("experiment paper --simulate --steps 20 --arms mine.py:Ring", "plan", "x", "line 15: NameError"),
        (PLAN + "s", "", "", "unknown planner 'Rings'; choose from Ring"),
        (PLAN.replace("Ring", "Plain"), "", "", "Plain is not a subclass of mirrorplane's Planner"),
        (ROUTE, "import", "class Router(Router): __init__ = lambda self, k: None", "TypeError.*'k'"),
    ],
    ids=lambda value: value[:12],
)
def test_a_fault_is_one_line_that_names_the_users(command, line, part, code, message):
    status, _, errors = command(line, part, code)
    [told] = [line for line in errors.splitlines() if line.strip() not in ("", "thinking")]
    assert status == 2 and re.match(f"mirrorplane: mine.py[,:] {message}", told)


def test_a_fault_in_a_file_beside_it(command, tmp_path):
    (tmp_path / "ring_helper.py").write_text("def weigh():\n    return {}['weight']\n")
    errors = command(PLAN, "plan", "import ring_helper; ring_helper.weigh()")[2]
    assert re.search(r"ring_helper.py, line 2: KeyError.*reached from mine.py:15", errors)


def test_settings_and_scenarios_find_files_from_their_own_folder(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "line.json").write_text('{"nodes": [{"id": 0}, {"id": 1}], "links": [{"source": 0, "target": 1}]}')
    (tmp_path / "settings.yaml").write_text("planner: mine.py:Ring\nrouter: mine.py:Plain\nfabric: line.json@5\n")
    settings = load_settings(tmp_path / "settings.yaml")
    assert load_planner(settings.planner).step == 1 and not load_router(settings.router).splits
    assert load_fabric(settings.fabric).links[0].rate_mbps == 5
    (tmp_path / "run.yaml").write_text(
        "fabric: line.json\nsteps: 3\njobs: [{name: job, kind: ring, hosts: [h1, h2]}]\n"
        "arms: {mine: {settings: {router: 'mine.py:Plain'}}}\n"
    )
    results = run(tmp_path / "run.yaml", tmp_path / "out", simulate=True, arms=["mine", settings.router])
    assert len(results.records) == 2 and not results.failures


def test_no_message_makes_the_agent_run_a_file_that_is_not_its_own(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "other").mkdir()
    for name in ("mine.py", "theirs.py"):
        (tmp_path / "other" / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own, network = ["ksp", f"{tmp_path}/mine.py:Ring"], TopologyMessage.of(PAPER)

    def ask(question):
        return json.loads(reply(question.model_dump_json().encode(), own))

    for name in ("other/theirs.py:Ring", "other/theirs.py", "other/theirs.py:a.safetensors", "mine.py:Plain"):
        for names in ({"router": "ksp", "planner": f"{tmp_path}/{name}"}, {"router": f"{tmp_path}/{name}"}):
            assert (
                "only files that it was started with"
                in ask(Prepare(network=network, **{"planner": "static"} | names))["error"]
            )
    elsewhere = AskPlan(network=network, planner=f"{tmp_path}/other/mine.py:Ring", flows=[], protected=frozenset())
    assert len(ask(elsewhere)["circuits"]) == 4 and not (tmp_path / "ran").exists()


def test_the_environment_has_an_id():
    env = gymnasium.make("mirrorplane.envs:mirrorplane/Rewiring-v0", fabric="optical:6x3")
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0]["slots"].shape == (9, 2)


@pytest.mark.filterwarnings("ignore:.*(observation|image)")  # Advice for those who would use a CNN.
def test_the_example_trains_an_agent_that_plans(tmp_path, monkeypatch):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    script = str(shutil.copy(EXAMPLES / "sb3_planner.py", tmp_path))
    monkeypatch.setattr(sys, "argv", [script, "--steps", "64"])
    runpy.run_path(script, run_name="__main__")
    checker.check_env(gymnasium.make("mirrorplane/Rewiring-v0", fabric="paper"))
    found = plan(PAPER, load_planner(f"{script}:Trained"), 20 * np.roll(np.eye(4), 1, axis=1))
    assert len(found.circuits) == 4 and found.mlu_after <= found.mlu_before
    (tmp_path / "sb3_planner.safetensors").unlink()
    with pytest.raises(InputError, match=r"sb3_planner.py, line \d+: FileNotFoundError"):
        load_planner(f"{script}:Trained")
