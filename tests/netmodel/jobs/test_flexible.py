"""Flexible jobs: the controller chooses their rings, on every fabric alike."""

import random
from collections import Counter
from contextlib import closing

import pytest

from controller.journal import Journal
from mirrorplane import Announcement, Settings, Topology, load_fabric, try_jobs
from netmodel.control.actions import Intent
from netmodel.fabric.model import Port
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.jobs.rings import regular_tours
from netmodel.traffic.flows import Flow
from tests.netmodel.control.world import World

RING = {"kind": "ring", "megabytes": 20}
MODEL = {"parameters": 24e6, "hidden": 256, "layers": 4, "sequence": 1024, "microbatches": 4, "gradient_bytes": 2}


def flexible(hosts, name="job", **keys):
    groups = {} if "parallel" in keys else {"groups": [RING | {"ranks": range(len(hosts))}]}
    return {"name": name, "hosts": hosts, "flexible": True, **groups, **keys}


def on_whole_racks(racks, size):
    order = random.Random(racks).sample(range(1, racks + 1), racks)
    return [[f"h{r + k * racks}" for r in order[i : i + size] for k in (0, 1)] for i in range(0, racks, size)]


def tried(fabric, jobs):
    announcements = [Announcement.model_validate(job) for job in jobs]
    return try_jobs(Topology.initial(load_fabric(fabric)), announcements, Settings(planner="search"))


def beside_leaf_spine(racks, jobs):
    """The last job's step over that on four uplinks, which cost as much as six optical ones and are used perfectly."""
    optical, leaf_spine = (tried(name, jobs)[-1] for name in (f"optical:{racks}x6", f"leafspine:{racks}x1@80/600"))
    return optical.predicted_step_s / leaf_spine.predicted_step_s


@pytest.mark.parametrize("links", range(2, 8))
def test_regular_tours_fill_every_link_equally_both_ways(links):
    for racks in range(4, 40, 1 + links % 2):
        tours = regular_tours(racks, links)
        hops = Counter(hop for tour in tours for hop in zip(tour, tour[1:] + tour[:1], strict=True))
        assert all(sorted(tour) == list(range(racks)) for tour in tours)
        assert all(count == hops[b, a] and count * links % len(tours) == 0 for (a, b), count in hops.items())


@pytest.mark.parametrize(("racks", "size", "most"), [(7, 7, 0.72), (16, 8, 0.85)])
def test_rings_beat_a_leaf_spine_of_equal_cost(racks, size, most):
    jobs = [flexible(hosts, f"job{number}") for number, hosts in enumerate(on_whole_racks(racks, size))]
    assert beside_leaf_spine(racks, jobs) <= most


def test_a_language_model_matches_a_leaf_spine_of_equal_cost():
    layout = {"dp": 4, "pp": 2, "tp": 2, "sequence_parallel": True}
    job = flexible(on_whole_racks(8, 8)[0], parallel=layout, model=MODEL, reorder=True, connections=6)
    assert beside_leaf_spine(8, [job]) <= 1.05


@pytest.mark.parametrize("fabric", ["optical:6x3", "leafspine:6x4", "expander:8x3", "fattree:4"])
def test_rings_paths_and_the_predicted_step_agree(fabric):
    hosts = [f"h{number}" for number in (1, 2, 3, 4, 5, 6, 9)]
    [outlook], built = tried(fabric, [flexible(hosts)]), load_fabric(fabric)
    assert sum(ring.share for ring in outlook.rings) == pytest.approx(1)
    by_rings, by_paths, by_link = Counter(), Counter(), Counter()
    for _, ranks, share in outlook.rings:
        assert sorted(ranks) == list(range(7))
        for src, dst in zip(ranks, ranks[1:] + ranks[:1], strict=True):
            by_rings[outlook.hosts[src], outlook.hosts[dst]] += share * 20 * 2 * 6 / 7
    peer = Topology(built, outlook.circuits).peer
    for path in outlook.paths:
        by_paths[path.src, path.dst] += path.megabytes
        links = list(zip(path.switches, path.ports, strict=True))[:-1]
        assert [peer[link].node for link in links] == list(path.switches[1:])
        by_link.update(dict.fromkeys(links, path.megabytes))
    assert by_paths == pytest.approx(by_rings)
    sending_s = max(by_link.values()) * 8 / PAYLOAD / 20
    assert sending_s <= outlook.predicted_step_s <= 1.05 * sending_s  # The rest is acknowledgements.


def test_only_the_flexible_groups_get_rings_and_no_more_than_they_can_run():
    groups = [RING | {"ranks": range(6), "flexible": False}, RING | {"ranks": range(6), "phase": "dp"}]
    [outlook] = tried("optical:6x6", [flexible([f"h{i}" for i in range(1, 7)], groups=groups, max_rings=4)])
    assert [ring.group for ring in outlook.rings] == [1] * len(outlook.rings) and 1 < len(outlook.rings) <= 4


def test_only_a_ring_can_be_flexible():
    job = flexible(["h1", "h2"], groups=[{"kind": "pipeline", "ranks": [0, 1], "megabytes": 1, "flexible": True}])
    with pytest.raises(ValueError, match="only a ring can be flexible"):
        job_on(load_fabric("paper"), Announcement.model_validate(job))


@pytest.mark.parametrize("keeps_rings", [False, True])
def test_after_a_link_fails_a_job_gets_better_rings_unless_it_cannot_change_them(keeps_rings):
    world = World("optical:6x4")
    job = flexible([f"h{i}" for i in range(1, 7)], keeps_rings=keeps_rings)
    before = world.response(world.announce(job)).ready.job
    world.equipment.set_down([Port("s1", 1)])
    world.run(0.3)
    rerouted_s = world.state.rerouting.predicted_step_s(before)
    world.run(3)
    [after] = world.state.rerouting.jobs.announced
    assert (after.rings == before.rings) == keeps_rings
    assert keeps_rings or world.state.rerouting.predicted_step_s(after) < 0.95 * rerouted_s
    world.controller.start()
    world.run(2)
    assert world.state.rerouting.jobs.announced == (after,) and not world.broken()


def test_a_job_that_relays_through_idle_racks_takes_new_rings_when_another_gets_them():
    world = World("optical:8x4")
    first = world.response(world.announce(flexible(["h1", "h2", "h3", "h4"], "first"))).ready.job
    second = world.response(world.announce(flexible(["h5", "h6", "h7", "h8"], "second"))).ready.job
    world.run(2)
    rerouting = world.state.rerouting
    on_three_links_s = 20 * 8 / PAYLOAD * 2 * 3 / 4 / 60
    steps_s = [rerouting.predicted_step_s(rerouting.jobs.named(job.name)) for job in (first, second)]
    assert rerouting.jobs.named("first").rings != first.rings and max(steps_s) < 1.05 * on_three_links_s


def test_what_a_job_sent_before_it_had_rings_is_no_rival_to_them():
    world, hosts = World("leafspine:6x4"), [f"h{i}" for i in range(1, 7)]
    world.flows = [Flow(a, b, 20) for a, b in zip(hosts[1:] + hosts[:1], hosts, strict=True)]
    world.run(2)
    ready = world.response(world.announce(flexible(hosts))).ready
    assert ready.predicted_step_s == pytest.approx(tried("leafspine:6x4", [flexible(hosts)])[0].predicted_step_s)


def test_the_journal_keeps_a_jobs_rings_and_its_freedom_to_change_them(tmp_path):
    world = World()
    job = world.response(world.announce(flexible(["h1", "h2", "h3", "h4"]))).ready.job
    with closing(Journal(tmp_path / "journal.sqlite")) as journal:
        journal.store(world.fabric, Intent(jobs=(job,)))
        [stored] = journal.intent(world.fabric).jobs
    assert stored == job and stored.on_rings(job.rings[:1]) == job.on_rings(job.rings[:1])
