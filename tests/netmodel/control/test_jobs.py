"""Announced jobs in the decision core."""

import pytest

from netmodel.control.actions import AskAdmission
from netmodel.control.automation.jobs import IDLE_S
from netmodel.control.observations import JobRenewed
from netmodel.traffic.flows import Flow, FlowKey
from tests.netmodel.control.world import BEST_RING, FIRST_RING, JOB, World

HOSTS = ["h1", "h2", "h3", "h4"]
ALONG_FIRST_RING = ["h1", "h3", "h2", "h4"]


def ring(hosts=HOSTS, name="job", **keys):
    size = hosts if isinstance(hosts, int) else len(hosts)
    return {"name": name, "hosts": hosts, "groups": [{"kind": "ring", "ranks": range(size), "megabytes": 1}]} | keys


def pipeline(hosts=HOSTS, name="job", **keys):
    return ring(hosts, name, groups=[{"kind": "pipeline", "ranks": range(len(hosts)), "megabytes": 1}]) | keys


def both_ways(hosts):
    return [Flow(a, b, 20) for pair in zip(hosts, hosts[1:] + hosts[:1], strict=True) for a, b in (pair, pair[::-1])]


def state_of(world, name="job"):
    return world.state.rerouting.jobs.known[name].state


def hops(world, src, dst):
    return len(world.equipment.path(FlowKey(src, dst), "")) - 2


def test_circuits_and_routes_are_in_the_switches_when_the_answer_comes():
    world = World()
    ready = world.response(world.announce(pipeline())).ready
    assert ready.rewired and world.pairs() == BEST_RING
    assert [hops(world, a, b) for a, b in (("h1", "h2"), ("h3", "h2"), ("h3", "h4"))] == [1, 1, 1]
    assert ready.predicted_step_s == pytest.approx(8 / 20, rel=0.08)


def test_a_job_that_may_be_reordered_needs_no_rewire():
    world = World()
    ready = world.response(world.announce(pipeline(reorder=True))).ready
    hosts = ready.job.hosts
    assert sorted(hosts) == HOSTS and not world.moves()
    assert [hops(world, *hosts[i : i + 2]) for i in range(3)] == [1, 1, 1]


def test_chosen_hosts_are_those_of_no_other_job():
    world = World("optical:6x3")
    first, second = (world.response(world.announce(ring(6, name))).ready.job.hosts for name in "ab")
    assert sorted(first + second) == sorted(world.fabric.host)
    assert "too large for now" in world.response(world.announce(ring(2, "c"))).error
    world.response(world.withdraw("a"))
    assert set(world.response(world.announce(ring(2, "c"))).ready.job.hosts) < set(first)


def test_a_duplicate_name_changes_nothing_even_if_both_come_at_once():
    world = World()
    first, second = world.announce(pipeline(ALONG_FIRST_RING)), world.announce(pipeline())
    assert world.response(first).ready and "exists" in world.response(second).error
    assert world.state.rerouting.jobs.announced[0].hosts == tuple(ALONG_FIRST_RING) and not world.moves()
    assert "no job named" in world.response(world.withdraw("other")).error


def test_a_job_and_its_routes_survive_a_restart():
    world = World(planner="static")
    job = world.response(world.announce(ring())).ready.job
    rules = {name: dict(switch.rules) for name, switch in world.switch.items()}
    world.controller.start()
    world.run(3)
    assert world.state.rerouting.jobs.announced == (job,)
    assert rules == {name: switch.rules for name, switch in world.switch.items()}


@pytest.mark.parametrize("hindrance", ["paused", "advise_only", "no agent", "no OCS", "refusal"])
def test_a_job_is_admitted_on_the_old_circuits_when_they_cannot_change(hindrance):
    world = World(advise_only=hindrance == "advise_only")
    world.advisor.agent_up, world.equipment.ocs_up = hindrance != "no agent", hindrance != "no OCS"
    world.switch["s1"].refuses = lambda *_: hindrance == "refusal"
    world.response(world.pause(hindrance == "paused"))
    world.run(0.3)
    ready = world.response(world.announce(pipeline())).ready
    assert not ready.rewired and world.pairs() == FIRST_RING and ready.predicted_step_s > 0.6
    assert bool(ready.remark) == (hindrance not in ("paused", "advise_only"))


def test_a_pause_while_the_job_is_planned_stops_its_rewire():
    world = World()
    world.controller.thinking_s[AskAdmission] = 1
    ticket = world.announce(pipeline())
    world.run(0.5)
    world.response(world.pause())
    assert world.response(ticket).ready and not world.moves()


def test_a_new_job_does_not_take_the_circuits_of_traffic_that_runs():
    world = World("optical:4x2")
    world.flows = both_ways(HOSTS)
    world.run(1)
    ready = world.response(world.announce(pipeline(["h5", "h7", "h6", "h8"], compute_s=2))).ready
    assert not ready.rewired and not world.moves()


def test_a_job_that_runs_as_announced_keeps_its_circuits_and_has_its_step_measured():
    world = World()
    world.response(world.announce(ring()))
    world.flows, moves = JOB, len(world.moves())
    world.run(20)
    assert state_of(world) == "running" and len(world.moves()) == moves
    assert world.state.rerouting.jobs.known["job"].measured_step_s == pytest.approx(12 * 1514 / 1448 / 20)


@pytest.mark.parametrize(
    "announced", [pipeline(ALONG_FIRST_RING), pipeline(compute_s=1000, reorder=True)], ids=["pairs", "compute"]
)
def test_a_wrong_announcement_loses_to_what_is_measured(announced):
    world = World()
    world.response(world.announce(announced))
    world.flows = both_ways(HOSTS)
    world.until(lambda: world.pairs() == BEST_RING, limit_s=10)
    assert state_of(world) == "contradicted"


def test_a_job_that_never_sends_gives_way():
    world = World("optical:4x2")
    crossed = ["h5", "h7", "h6", "h8"]
    rings = [{"kind": "ring", "ranks": ranks, "megabytes": 1} for ranks in ([0, 1, 2, 3], [3, 2, 1, 0])]
    world.response(world.announce(ring(crossed, groups=rings)))
    world.flows = both_ways(HOSTS)
    assert world.until(lambda: world.pairs() == BEST_RING, limit_s=IDLE_S + 5) > IDLE_S - 1
    assert state_of(world) == "idle"


def test_what_is_still_measured_of_a_withdrawn_job_does_not_count_for_the_next():
    world = World()
    world.response(world.announce(pipeline(ALONG_FIRST_RING, "old")))
    world.flows = [*both_ways(ALONG_FIRST_RING)[:4], *(Flow("h3", "h2", 10, ports=(port, 80)) for port in (1, 2))]
    world.flows.remove(Flow("h3", "h2", 20))
    world.run(1)
    world.response(world.withdraw("old"))
    job = world.response(world.announce(pipeline())).ready.job
    world.run(1)
    assert [flow.key for flow in world.state.rerouting.demand.flows] == list(job.megabits)


def test_traffic_between_all_racks_is_not_rewired_for_the_luck_of_single_paths():
    world = World("optical:6x3")
    pairs = [(f"h{a}", f"h{b}") for a in range(1, 7) for b in range(1, 7) if a != b]
    world.flows = [Flow(*pair, 12) for i, pair in enumerate(pairs) if i not in (1, 12, 23)]
    world.run(5)
    assert "hold" in world.kinds() and not world.moves()


@pytest.mark.parametrize("said", [{}, {"library": "gloo", "transport": "tcp"}, {"transport": "roce"}])
def test_a_ring_that_sends_as_nccl_does_is_corrected_and_keeps_its_circuits(said):
    world = World()
    world.response(world.announce(ring(**said)))
    world.flows = [Flow(a, b, 20, "udp", roce=True) for a, b in zip(HOSTS, HOSTS[1:] + HOSTS[:1], strict=True)]
    moves = len(world.moves())
    for _ in range(40):
        world.run(0.25)
        assert state_of(world) != "contradicted"
    [job] = world.state.stored.jobs
    assert (state_of(world), job.library, job.roce, len(world.moves())) == ("running", "nccl", True, moves)
    assert {flow.pair for flow in world.state.rerouting.demand.flows} == {flow.pair for flow in world.flows}


def test_gloo_on_servers_with_several_nics_is_found_out_too():
    world = World("optical:4x2+1x4")
    assert world.response(world.announce(ring())).ready.job.library == "nccl"
    world.flows = JOB
    world.run(5)
    [job] = world.state.stored.jobs
    assert (state_of(world), job.library, job.roce) == ("running", "gloo", False)


def test_a_job_lasts_while_its_lease_is_renewed_and_over_a_restart():
    world = World(planner="static")
    world.response(world.announce(ring(lease_s=3)))
    for ticket in range(100, 104):
        world.run(2)
        world.controller.tell(JobRenewed(ticket, "job"))
        assert world.response(ticket).ready
    world.run(2)
    world.controller.start()
    assert 3 <= world.until(lambda: not world.state.stored.jobs) < 6
    assert "its lease ran out" in world.controller.notes[-1][1].summary
