"""Jobs on servers with several NICs, against counts by hand."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from mirrorplane import Announcement, InputError, Settings, Topology, load_fabric, load_scenario, to_graphml, try_jobs
from mirrorplane.cli import build
from mirrorplane.experiments.running.simulated import run_simulated
from mirrorplane.experiments.scenarios.trial import draw_trial
from netmodel.jobs.announcement import ModelSizes, Parallelism
from netmodel.jobs.job import PAYLOAD, job_on
from netmodel.jobs.layout import groups_of, layout_groups, members

SERVERS = load_fabric("leafspine:4x8+2x4@400G")
CLUSTER = load_fabric("leafspine:16x1+4x8@12.8T/400G")  # 64 servers of 8 x 400G, with uplinks that hold none back.
NIC_BYTES_PER_S = 50e9
LLAMA_70B = {"parameters": "70B", "hidden": 8192, "layers": 80, "sequence": 4096, "microbatches": 16}


def sent(fabric, hosts, kind, ranks, **keys):
    """The megabytes from NIC to NIC, for a tensor of 8."""
    announcement = Announcement(name="j", hosts=hosts, groups=[{"kind": kind, "ranks": ranks, "megabytes": 8}], **keys)
    megabits = job_on(fabric, announcement).megabits
    return {f"{key.src}>{key.dst}": pytest.approx(size * PAYLOAD / 8) for key, size in megabits.items()}


def tried(fabric, **keys):
    return try_jobs(Topology.initial(fabric), [Announcement(name="j", **keys)], Settings(planner="static"))[0]


def rails(src, dst):
    return [f"{src}{nic}>{dst}{nic}" for nic in ("", ".1", ".2", ".3")]


def test_a_ring_goes_to_the_next_server_and_every_nic_carries_its_part():
    each = 2 * 8 * 11 / 12 / 4
    expected = dict.fromkeys(rails("h1", "h2") + rails("h2", "h3") + rails("h3", "h1"), each)
    assert sent(SERVERS, "h[1-3]", "ring", range(12), ranks_per_host=4) == expected
    listed = [nic.name for name in ("h1", "h2", "h3") for nic in SERVERS.servers[name]]
    assert sent(SERVERS, listed, "ring", range(12)) == expected


def test_gloo_sends_to_the_rank_before_it_from_one_nic():
    expected = dict.fromkeys(["h2>h1", "h3>h2", "h1>h3"], 2 * 8 * 11 / 12)
    assert sent(SERVERS, "h[1-3]", "ring", range(12), ranks_per_host=4, library="gloo") == expected


def test_a_group_has_only_the_nics_of_its_own_gpus(tmp_path):
    assert sent(SERVERS, "h[1-2]", "send", [1, 5], ranks_per_host=4) == {"h1.1>h2.1": 8}
    assert sent(SERVERS, "h[1-2]", "send", [1, 0], ranks_per_host=4) == {}
    assert sent(SERVERS, "h[1-2]", "send", [0, 1]) == dict.fromkeys(rails("h1", "h2"), 2)
    servers = [{"name": name, "switch": "s", "gpus": 4, "more_nics": [{"switch": "s"}]} for name in "ab"]
    (file := tmp_path / "fabric.yaml").write_text(json.dumps({"switches": ["s"], "hosts": servers}))
    (export := tmp_path / "fabric.graphml").write_text(to_graphml(load_fabric(file)))
    assert sent(load_fabric(export), "a b", "ring", range(4), ranks_per_host=2).keys() == {"a>b", "b>a"}
    with pytest.raises(InputError, match="only 4 GPUs"):
        sent(load_fabric(file), "a b", "ring", range(4), ranks_per_host=8)


def test_an_all_to_all_crosses_the_fabric_on_the_receivers_rail():
    expected = dict.fromkeys(rails("h1", "h2") + rails("h2", "h1"), 4 * 8 / 8)
    assert sent(SERVERS, "h[1-2]", "all-to-all", range(8), ranks_per_host=4) == expected


@pytest.mark.parametrize(
    ("count", "edges"),
    [  # As drawn in NCCL's trees.cc.
        (12, "0-8 8-4 8-10 4-2 4-6 2-1 2-3 6-5 6-7 10-9 10-11  11-3 3-1 3-7 1-0 1-2 7-5 7-9 5-4 5-6 9-8 9-10"),
        (
            13,
            "0-8 8-4 8-12 4-2 4-6 12-10 2-1 2-3 6-5 6-7 10-9 10-11 "
            "1-9 9-5 9-0 5-3 5-7 0-11 3-2 3-4 7-6 7-8 11-10 11-12",
        ),
    ],
)
def test_a_tree_sends_half_of_the_tensor_each_way_on_both_of_nccls_trees(count, edges):
    ends = [[f"h{int(rank) + 1}" for rank in edge.split("-")] for edge in edges.split()]
    uses = Counter(">".join(way) for pair in ends for way in (pair, pair[::-1]))
    expected = {pair: 4 * times for pair, times in uses.items()}
    assert sent(load_fabric("optical:8x2"), f"h[1-{count}]", "tree", range(count), library="nccl") == expected


@pytest.mark.parametrize(("library", "pairs"), [("nccl", "h2>h3 h3>h4 h4>h1"), ("gloo", "h2>h3 h2>h4 h3>h1")])
def test_a_broadcast_reaches_each_rank_once(library, pairs):
    assert sent(load_fabric("paper"), "h[1-4]", "broadcast", [1, 2, 3, 0], library=library) == dict.fromkeys(
        pairs.split(), 8
    )


def test_a_number_of_hosts_is_one_of_servers():
    outlook = tried(CLUSTER, hosts=16, groups=[{"kind": "ring", "ranks": range(128), "megabytes": 8}], ranks_per_host=8)
    assert len(set(outlook.hosts) & CLUSTER.servers.keys()) == 16
    assert len({path.src for path in outlook.paths}) == 128


def test_reordering_keeps_the_nics_of_a_server_together():
    listed = [nic.name for name in ("h1", "h3", "h2", "h4") for nic in SERVERS.servers[name]]
    ring = {"kind": "ring", "ranks": range(16), "megabytes": 8}
    hosts = tried(load_fabric("leafspine:4x1+2x4@400G"), hosts=listed, groups=[ring], reorder=True).hosts
    assert hosts != tuple(listed) and sorted(hosts) == sorted(listed)
    assert [nic.name for name in hosts[::4] for nic in SERVERS.servers[name]] == list(hosts)


def test_the_jobs_connections_hold_for_groups_that_give_none():
    ring, fabric = {"kind": "ring", "ranks": range(6), "megabytes": 3}, load_fabric("leafspine:6x3")
    one, of_job, of_group = (
        tried(fabric, hosts="h[1-6]", groups=[ring | own], **keys).predicted_step_s
        for own, keys in (({}, {}), ({}, {"connections": 6}), ({"connections": 6}, {}))
    )
    assert of_job == of_group == pytest.approx(one / 3, rel=0.02)


@pytest.mark.parametrize(("overlap_s", "step_s"), [(0.5, 1 + 0.8 / PAYLOAD), (0.9, 1.9), (3, 4)])
def test_a_step_is_its_computing_and_the_longer_of_its_overlap_and_its_phases(overlap_s, step_s, tmp_path):
    """Two sends share the one link from s1 to s3, and take twice their best."""
    sends = [{"kind": "send", "ranks": ranks, "megabytes": 1} for ranks in ([0, 2], [1, 2])]
    keys = {"hosts": ["h1", "h5", "h3"], "groups": sends, "compute_s": 1, "overlap_s": overlap_s, "transport": "roce"}
    settings = {"planner": "static", "k": 1}
    [outlook] = try_jobs(Topology.initial(load_fabric("paper")), [Announcement(name="j", **keys)], Settings(**settings))
    assert outlook.predicted_step_s == pytest.approx(step_s)
    assert simulated_step_s(tmp_path, "paper", keys, settings) == pytest.approx(step_s)


def simulated_step_s(folder, fabric, keys, settings):
    scenario = {"fabric": fabric, "steps": 3, "jobs": [keys | {"announce": True}], "settings": settings}
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    trial = draw_trial(load_scenario(folder / "scenario.yaml"), load_fabric(fabric), "default", 0)
    return run_simulated(trial).jobs["job"].step_seconds[-1]


def phase_seconds(hosts, parallel, model):
    """Of each phase alone, by the controller's prediction."""
    groups = groups_of(Announcement(name="j", hosts=hosts, parallel=parallel, model=model))
    per_host = Parallelism(**parallel).ranks // len(hosts)
    return {
        phase: tried(
            CLUSTER, hosts=hosts, ranks_per_host=per_host, groups=[g for g in groups if g.phase == phase]
        ).predicted_step_s
        for phase in dict.fromkeys(group.phase for group in groups)
    }


def test_llama_70b_is_as_counted_by_hand():
    activations = 16 * 4096 * 8192 * 2  # Microbatches, tokens, values of a token, bytes.
    parameters = 70e9 / 8 / 4  # Of one GPU.
    by_hand = {
        "tp": 0,  # It stays inside each server.
        "pp": 2 * activations,  # A stage in the middle sends them forward, and their gradients back.
        "dp": parameters * (4 + 2) * 7 / 8,  # It scatters gradients in fp32, and gathers weights in bf16.
    }
    found = phase_seconds(list(CLUSTER.servers)[:32], {"tp": 8, "pp": 4, "dp": 8}, LLAMA_70B)
    assert found == pytest.approx({phase: size / NIC_BYTES_PER_S for phase, size in by_hand.items()}, rel=0.05)


def test_a_mixture_of_64_experts_with_a_rank_for_each_nic_is_as_counted_by_hand():
    model = {
        "parameters": "400B",
        "expert_parameters": "384B",
        "hidden": 6144,
        "layers": 48,
        "sequence": 4096,
        "top_k": 2,
    }
    activations = 4096 * 6144 * 2
    by_hand = {
        # In each of a stage's 12 layers, four all-to-alls of two copies of each token. 56 of 64 parts leave the server.
        "ep": 12 * 4 * 2 * activations * 56 / 64,
        "pp": 2 * activations,
        "dp": 16e9 / 4 * (4 + 2) * 127 / 128 / 8,  # One ring of 128 GPUs, over the 8 NICs of each server.
        "ep_dp": 384e9 / 4 / 64 * (4 + 2) * 1 / 2,  # Each expert has one replica.
    }
    nics = [nic.name for own in CLUSTER.servers.values() for nic in own]
    found = phase_seconds(nics, {"pp": 4, "dp": 128, "ep": 64}, model)
    assert found == pytest.approx({phase: size / NIC_BYTES_PER_S for phase, size in by_hand.items()}, rel=0.05)


def megabytes(model=(), **parallel):
    groups = layout_groups(Parallelism(**parallel), ModelSizes(**LLAMA_70B | dict(model)))
    return {(group.phase, group.ranks): group.megabytes for group in groups if 0 in group.ranks}


def test_experts_are_reduced_only_among_their_replicas():
    attention = 4 * 80 * 8192**2
    everyone = tuple(range(8))
    assert megabytes(dp=8)["dp", everyone] == 3 * 70e3
    assert megabytes(dp=8, ep=8).keys() == {("ep", everyone), ("dp", everyone)}
    assert megabytes(dp=8, ep=8)["dp", everyone] == pytest.approx(3 * attention / 1e6)
    assert megabytes(dp=8, ep=4)["ep_dp", (0, 4)] == pytest.approx(3 * (70e9 - attention) / 4 / 1e6)
    assert ("ep", everyone) in megabytes(dp=2, tp=4, ep=8)


def test_gradients_go_in_fp32_unless_the_model_says_otherwise():
    assert megabytes(dp=2, distributed_optimizer=False)["dp", (0, 1)] == 4 * 70e3
    assert megabytes({"gradient_bytes": 2}, dp=2)["dp", (0, 1)] == 2 * 70e3


def test_context_parallelism_has_rings_of_its_own_and_shares_the_gradients():
    assert members(Parallelism(tp=2, cp=2, dp=2, pp=2), "cp")[:3] == [(0, 2), (1, 3), (4, 6)]
    found = megabytes({"kv_hidden": 1024}, tp=2, cp=4, dp=2)
    keys_and_values = 2 * 16 * (4096 / 4) * (1024 / 2) * 2 / 1e6  # Of one rank.
    assert found["cp", (0, 2, 4, 6)] * 2 * 3 / 4 == pytest.approx(80 * 3 * (4 - 1) * keys_and_values)
    assert ("dp", tuple(range(0, 16, 2))) in found


def test_what_passes_between_stages():
    whole = 16 * 4096 * 8192 * 2 / 1e6
    assert megabytes(pp=3, tp=2)["pp", (0, 2, 4)] == whole
    assert megabytes(pp=3, tp=2, sequence_parallel=True)["pp", (0, 2, 4)] == whole / 2
    assert megabytes(pp=3, vpp=5) == pytest.approx({("pp", (0, 1, 2)): 5 * whole, ("pp", (2, 0)): 4 * whole})


def test_a_job_of_real_size_is_tried_with_its_paths_and_simulated_alike(tmp_path):
    fabric, keys = "optical:4x8+2x8@400G", {"parallel": {"tp": 8, "pp": 2, "dp": 4}, "model": LLAMA_70B, "compute_s": 2}
    (file := tmp_path / "job.yaml").write_text(json.dumps(keys | {"hosts": 8}))
    words = ["job", "try", str(file), "--hosts", "h[1-8]", "--fabric", fabric, "--planner", "static", "--json"]
    answer = json.loads(CliRunner().invoke(build(), words, catch_exceptions=False).stdout)
    [inside] = [path for path in answer["paths"] if (path["src"], path["dst"]) == ("h1.3", "h2.3")]
    assert (inside["phase"], inside["switches"]) == ("dp", ["s1"])
    assert inside["megabytes"] == pytest.approx(70e3 / 16 * 6 * 3 / 4)
    step_s = simulated_step_s(tmp_path, fabric, keys | {"hosts": "h[1-8]"}, {"planner": "static"})
    assert step_s == pytest.approx(answer["predicted_step_s"], rel=0.05)
