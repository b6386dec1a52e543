import os
import signal
import socket
import subprocess
import sys

import pytest

from mirrorplane.lab import Lab, TestbedError
from netmodel.errors import InputError
from runtime.settings import Address, Settings
from tests.topo.live import LIMIT_S, all_gone, eventually, family

pytestmark = pytest.mark.mininet(light=True)


def listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(Address.parse(address)) == 0


@pytest.fixture(scope="module")
def lab():
    with Lab(services=False) as lab:
        lab.wait_ready(LIMIT_S)
        yield lab


def test_two_labs_run_side_by_side(lab):
    with Lab(Settings(fabric="optical:3x2"), services=False) as other:
        other.wait_ready(LIMIT_S)
        assert lab.unreachable(timeout_s=LIMIT_S) == other.unreachable(timeout_s=LIMIT_S) == []
        started = family(other.pid) | {other.controller.pid}
    all_gone(started)
    assert not other.folder.exists()
    assert lab.unreachable(timeout_s=LIMIT_S) == []


def test_a_job_runs_on_its_host_as_the_user_with_its_words_unchanged(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = 'echo "$1" "$WORD" >&2; id -u; pwd; ip -brief address show eth0; exit 3'
    job = lab.start("h2", ["sh", "-c", script, "sh", "a; $(b) 'c'"], env={"WORD": "é"})
    assert job.wait(LIMIT_S) == 3
    assert job.lines[:3] == ["a; $(b) 'c' é", str(os.getuid()), str(tmp_path)]
    assert "10.0.0.2/32" in job.lines[3]


def test_output_arrives_as_it_is_written_and_a_stubborn_job_is_killed(lab):
    job = lab.start("h1", ["sh", "-c", "trap '' INT; echo started; sleep 9999"])
    assert next(job.follow(LIMIT_S)) == "started"
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    job.stop(0.1)
    assert job.wait(LIMIT_S) == -signal.SIGKILL


def test_a_missing_program_is_a_failed_job(lab):
    job = lab.run("h1", ["no-such-program"], LIMIT_S)
    assert job.returncode != 0
    assert "no-such-program" in job.text


def test_the_scpi_server_stops_and_starts_on_the_same_address(lab):
    circuits = lab.ocs.circuits()
    lab.ocs.stop()
    assert not listening(lab.settings.ocs)
    lab.ocs.start()
    assert listening(lab.settings.ocs)
    assert lab.ocs.circuits() == circuits == frozenset(lab.fabric.circuits)


def test_traffic_outlives_the_controller(lab):
    first, rules = lab.controller.pid, lab.flows("s1")
    lab.controller.kill()
    eventually(lambda: lab.connected() == [])
    assert lab.unreachable(timeout_s=LIMIT_S) == []
    lab.controller.start()
    lab.wait_ready(LIMIT_S)
    assert lab.controller.pid != first
    assert lab.flows("s1") == rules


def test_a_busy_machine_is_reported(lab):
    mark = lab.cpu()
    burners = [lab.start("h1", ["timeout", 1, "sh", "-c", "while :; do :; done"]) for _ in range(2 * os.cpu_count())]
    for burner in burners:
        burner.wait(LIMIT_S)
    assert lab.cpu().since(mark).machine > 0.5 * len(os.sched_getaffinity(0)) / os.cpu_count()


def test_everything_dies_with_the_program_that_made_the_lab(tmp_path):
    script = "from mirrorplane.lab import Lab\nwith Lab(services=False) as lab:\n  print(flush=True)\n  input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as owner:
        owner.stdout.readline()
        started = family(owner.pid)
        assert len(started) > 15
        owner.kill()
    all_gone(started)


def test_failures_are_explained():
    with (
        pytest.raises(InputError, match="builds at most"),
        Lab(Settings(fabric="fattree:16"), controller=None, services=False),
    ):
        pass
    with Lab(controller=["sh", "-c", "echo no luck on {openflow_port}; exit 5"], services=False) as lab:
        port = Address.parse(lab.settings.openflow).port
        with pytest.raises(TestbedError, match=f"controller ended with status 5:\nno luck on {port}"):
            lab.wait_ready(LIMIT_S)
        job = lab.start("h1", ["sleep", 9999])
        subprocess.run(["sudo", "kill", "-KILL", str(lab.pid)], check=True)
        assert job.wait(LIMIT_S) != 0
        with pytest.raises(TestbedError, match="the testbed has ended"):
            lab.flows("s1")
