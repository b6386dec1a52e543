import json
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

from mirrorplane import Announcement, InputError, Topology, load_fabric, try_jobs
from mirrorplane.cli import build
from mirrorplane.comparison import answer
from mirrorplane.comparison.clos import Clos
from mirrorplane.comparison.cluster import GpuCluster
from mirrorplane.comparison.direct import expander_links, optical_fabric
from mirrorplane.comparison.splitting import split_s
from mirrorplane.comparison.sweep import choice, compare
from mirrorplane.experiments.costs import load_prices
from netmodel.formats.job_file import SourcedJob
from netmodel.planning.mlu import mlu_on
from tests.controller.web.browser import chromium
from tests.netmodel.profiler_traces.written import ddp_trace

PRICES = load_prices("400g")
CLUSTER = GpuCluster(racks=6, servers_per_rack=3, nics=2, gbps=400)
S_PER_GB = 8 / 400 * 1514 / 1448


def job(kind, name="job", hosts=18, **keys):
    group = {"kind": kind, "ranks": range(2 * hosts), "megabytes": 1000}
    return Announcement(name=name, hosts=hosts, ranks_per_host=2, groups=[group], **keys)


def compared(*jobs, cluster=CLUSTER, prices=PRICES, fabrics=()):
    comparison = compare([SourcedJob(each) for each in jobs], cluster, prices, [load_fabric(name) for name in fabrics])
    return comparison, {offer.design.name: offer for offer in comparison.offers}


def test_steps_costs_and_power_are_those_counted_by_hand():
    comparison, offers = compared(job("all-to-all", compute_s=0.01), job("ring", "ring", flexible=True, overlap_s=0.03))
    from_a_nic_s, on_a_hop_s = 34 / 36 * S_PER_GB, 2 * 35 / 36 * S_PER_GB
    assert comparison.perfect_steps_s == pytest.approx({"job": 0.01 + from_a_nic_s, "ring": 0.03})
    assert offers["leafspine:6x1"].steps_s == pytest.approx({"job": 0.01 + 6 * 30 / 36 * S_PER_GB, "ring": on_a_hop_s})
    assert offers["optical:6x2"].phases_s["ring"] == pytest.approx([on_a_hop_s / 2])
    assert (offers["optical:6x4"].cost, offers["optical:6x4"].watts) == (24 * 2269, 24 * 21)
    assert [offers[f"{kind}:6x4"].cost for kind in ("expander", "leafspine", "fattree")] == [
        24 * 1749 * n for n in (1, 2, 4)
    ]
    assert "rail-optimized:6x4" in offers
    for offer in offers.values():
        assert all(offer.steps_s[name] >= least_s for name, least_s in comparison.perfect_steps_s.items())


@pytest.mark.parametrize(
    ("kind", "flexible", "gap"), [("ring", True, 1.05), ("pipeline", False, 1.05), ("ring", False, 1.25)]
)
def test_it_agrees_with_what_the_controller_would_do(kind, flexible, gap):
    """A one-way ring does best by sending a part the long way round, which RoCE's routes cannot always do."""
    cluster = GpuCluster(racks=6, servers_per_rack=1, nics=8, gbps=400)
    groups = [{"kind": kind, "ranks": range(rail, 48, 8), "megabytes": 1000} for rail in range(8)]
    own = Announcement(name="job", hosts="h[1-6]", ranks_per_host=8, groups=groups, flexible=flexible)
    _, offers = compared(own, cluster=cluster.model_copy(update={"switch_ports": 16}))
    for name in ("optical:6x4", "leafspine:6x4"):
        (outlook,) = try_jobs(Topology.initial(load_fabric(f"{name}+1x8@400G")), [own])
        assert 0.95 < outlook.predicted_step_s / offers[name].steps_s["job"] < gap


@pytest.mark.parametrize("seed", range(4))
def test_large_fabrics_are_split_nearly_as_well_as_the_linear_programme_would(seed):
    rng, links = np.random.default_rng(seed), expander_links(20, 6 + seed)
    traffic_s = np.eye(20)[rng.permutation(20)] if seed % 2 else rng.random((20, 20))
    np.fill_diagonal(traffic_s, 0)
    assert 1 - 1e-6 <= split_s(links, traffic_s, 0) / mlu_on(links, traffic_s) < 1.08


def test_the_answer_flips_at_the_price_that_it_names():
    cluster = GpuCluster(racks=8, servers_per_rack=4, nics=1, gbps=400)
    groups = [{"kind": "pipeline", "ranks": range(first, 32, 4), "megabytes": 1000} for first in range(4)]
    pipeline = Announcement(name="job", hosts=32, groups=groups, compute_s=0.2)
    comparison, _ = compared(pipeline, cluster=cluster.model_copy(update={"switch_ports": 12}))
    assert answer.answer(comparison)[1].startswith("Optics win")
    (sentence,) = answer.flips(comparison)
    price = float(sentence.split("less than ")[1].split()[0].replace(",", ""))
    for change, optics_win in ((-1, True), (1, False)):
        prices = PRICES.model_copy(update={"ocs_port": price + change})
        repriced, _ = compared(pipeline, cluster=comparison.cluster, prices=prices)
        assert bool(choice(repriced.offers).design.parts.ocs_ports) == optics_win
    assert "wins: the cheapest optical choice" in answer.answer(repriced)[1]


def test_a_job_inside_a_rack_needs_uplinks_only_if_it_is_scattered():
    comparison, _ = compared(job("all-to-all", hosts=3))
    assert choice(comparison.offers).design.name == "leafspine:6x1"
    assert answer.answer(comparison)[1].startswith("The leaf-spine wins")
    (scattered,) = comparison.what_ifs
    assert scattered.chosen.slowdown > 2
    assert scattered.cheapest.cost > choice(comparison.offers).cost


def test_where_ports_run_out_there_is_another_tor_tier_or_ocs():
    assert GpuCluster(racks=4, servers_per_rack=5, nics=8, gbps=400).tors == 8
    assert [Clos(tors, 2, 8).tiers for tors in (8, 9, 32, 33)] == [2, 3, 3, 4]
    assert Clos(16, 4, 8).parts.switch_ports == 4 * 64
    assert Clos(16, 4, 8, taper=4).parts.switch_ports == 2 * 64 + 2 * 16
    for ports, switches in ((64, 1), (32, 2), (20, 4), (8, 8)):
        used = Counter(uplink.ocs for uplink in optical_fabric(16, 4, ports).uplinks)
        assert len(used) == switches
        assert max(used.values()) <= ports
    cluster = GpuCluster(racks=9, servers_per_rack=2, nics=2, gbps=400, switch_ports=8, ocs_ports=6)
    _, offers = compared(job("ring"), cluster=cluster)
    assert offers["leafspine:9x4"].slowdown == pytest.approx(1)
    assert offers["leafspine:9x4"].cost == offers["fattree:9x4"].cost


def test_a_users_fabric_stands_beside_the_others():
    name = "leafspine:6x2+3x2@400G"
    _, offers = compared(job("all-to-all"), fabrics=[name])
    own, same = offers[load_fabric(name).name], offers["leafspine:6x2"]
    assert (own.cost, own.steps_s) == (same.cost, pytest.approx(same.steps_s))
    with pytest.raises(InputError, match="has 12 servers with 2 NICs, and the cluster has 18"):
        compared(job("ring"), fabrics=["leafspine:6x2+2x2@400G"])
    with pytest.raises(InputError, match="job job: it needs 19 servers"):
        compared(job("ring", hosts=19))


def test_the_page_fits_a_phone_and_keeps_a_traces_names_as_text(tmp_path):
    trace = ddp_trace(label="<script>x()</script>").save(tmp_path / "<img src=x>.json")
    (tmp_path / "quotes.yaml").write_text("{currency: EUR, switch_port: 1000, transceiver: 500, ocs_port: 100}")
    words = ["compare", trace, "--racks", 8, "--servers-per-rack", 2, "--nics", 4, "--switch-ports", 16, "--gbps", 1]
    words += ["--prices", tmp_path / "quotes.yaml", "--out", tmp_path / "out", "--json"]
    document = json.loads(CliRunner().invoke(build(), list(map(str, words)), catch_exceptions=False).stdout)
    assert document == json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert {name for fabric in document["fabrics"] for name in fabric["jobs"]} == {"<img src=x>"}
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.goto((tmp_path / "out" / "report.html").as_uri())
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.inner_text(".verdict").startswith("The cheapest fabric on which the job runs within 5%")
        for text in ("<img src=x>", "<script>x()</script>", "No hardware was tried", "the file quotes.yaml", "EUR"):
            assert text in page.inner_text("body")
