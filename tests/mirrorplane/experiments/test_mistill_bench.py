import json

import numpy as np
import pytest

from agents.routers.exact.layout import States, layout_of
from agents.routers.exact.policies import ecmp, lcp
from agents.routers.mistill.evaluation import CONTROLS, rounded
from agents.routers.mistill.router import Mistill, shipped
from agents.routers.mistill.sampling import PATTERNS, Sampler
from mirrorplane.bench.mistill.bench import PARTS, Bench
from mirrorplane.bench.mistill.quality import measure
from mirrorplane.bench.mistill.tables import tables
from mirrorplane.bench.mistill.traffic import GENERATED, from_coflows, routed
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.formats.traces import read_coflows

TREE = layout_of(builtin("fattree:4"))


def test_every_part_gives_its_figure_and_nothing_is_overwritten(tmp_path):
    bench = Bench(TREE, states=16, steps=2, traffic=GENERATED)
    results = bench.run(bench.choose([]), tmp_path, print)
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        f"mistill-{p}" for p in PARTS if p not in ("speed", "addresses")
    }
    assert all(one["trained"] >= results["addresses"]["optimal"]["trained"] for one in results["addresses"].values())
    assert all(len(row) == len(header) for _, header, rows in tables(results) for row in rows)
    for found in results["routing"]["lcp"].values():
        assert found["stretch"]["high"] < 0.03 and found["stretch"]["high"] < found["ecmp_stretch"]["low"]
        assert 0 <= found["rounded_stretch"]["low"] <= found["rounded_stretch"]["high"] < 0.03
        assert found["delivered"]["low"] < 1
    assert results["attention"]["fitted"]["cover_found"] == 1 and results["attention"]["fitted"]["outside_cover"] == 0
    fresh, *_, stale = results["protocol"]["staleness"]
    assert fresh["age_ms"] < stale["age_ms"] and fresh["stretch"]["value"] < stale["stretch"]["value"]
    everyone, neighbours = results["protocol"]["overhead"]
    assert neighbours["mean_link"] < everyone["mean_link"] < everyone["busiest_link"] < everyone["papers_bound"]
    with pytest.raises(InputError, match="exists"):
        bench.run(["speed"], tmp_path, print)


def test_the_control_is_the_teacher_on_coarser_loads():
    model = Mistill(shipped("lcp")).model(TREE)
    states = Sampler(TREE, np.random.default_rng(0)).draw(16, PATTERNS["uniform"])
    coarse, fine = (measure(model, lcp, states, np.random.default_rng(0), bits) for bits in (1, 30))
    assert [fine[f"{prefix}stretch"]["value"] for prefix in CONTROLS] == pytest.approx([0, 0], abs=1e-9)
    assert 0.02 < coarse["rounded_stretch"]["value"] < coarse["ecmp_stretch"]["value"]
    assert coarse["stretch"] == fine["stretch"]


def test_rounding_the_square_root_tells_light_loads_apart():
    loads = np.array([0, 0.001, 0.005, 1])
    states = States(loads, loads, loads, loads)
    assert rounded(states, 6, 1).sent.tolist() == [0, 0, 0, 1]
    assert rounded(states, 6, 0.5).sent == pytest.approx(loads, rel=0.2)


def test_a_fabric_with_circuits_has_only_the_parts_that_need_no_tree():
    bench = Bench(layout_of(builtin("optical:8x3")), states=4, steps=1, traffic=GENERATED)
    assert list(bench.run(bench.choose([]), None, print)["routing"]) == ["lcp"]
    with pytest.raises(InputError, match="needs a fat tree"):
        bench.choose(["protocol"])


@pytest.mark.parametrize("name", ["fattree:4", "optical:8x3"])
def test_a_routed_flow_loads_one_whole_path_at_both_ends_of_each_link(name):
    layout, rng = layout_of(builtin(name)), np.random.default_rng(0)
    wiring = Sampler(layout, rng).draw(5, PATTERNS["uniform"], failures=False)
    states = routed(layout, wiring, lambda *_: (np.array([0]), np.array([15]), np.array([3.0])), rng)
    sent, received = ((loads * layout.rate_mbps).sum(axis=-1) for loads in (states.sent, states.received))
    joined = ecmp(layout, wiring, np.full(5, 15)).shares[:, layout.host_switch[0]].any(axis=-1)
    assert sent == pytest.approx(received) and joined.any()
    assert ((sent[:, layout.host_switch[[0, 15]]] > 0) == joined[:, None]).all()


def test_the_coflow_trace_loads_the_fabric(public_data):
    traffic, rng = (
        from_coflows(read_coflows(public_data / "coflow-fb2010/FB2010-1Hr-150-0.txt")),
        np.random.default_rng(0),
    )
    states = routed(TREE, Sampler(TREE, rng).draw(8, PATTERNS["uniform"]), traffic, rng)
    assert (states.sent.max(axis=(1, 2)) >= 0.5).all() and states.sent.max() <= 1
