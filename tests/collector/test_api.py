import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from collector.api import Api
from collector.store import Store
from collector.synthetic import counter_sample, datagram, flow_sample, frame


class ApiRig:
    def __init__(self):
        self.store, self.now_s, self.sequence = Store(), 0.0, 0
        self.api = Api(self.store, clock=lambda: self.now_s)

    def put(self, name="f", **definition):
        return self.api.answer("PUT", f"/flow/{name}/json", json.dumps({"value": "bytes"} | definition).encode())

    def get(self, target):
        status, document = self.api.answer("GET", target)
        assert status == 200, document
        return document

    def send(self, *samples, seconds=1):
        for _ in range(seconds):
            self.now_s, self.sequence = self.now_s + 1, self.sequence + 1
            self.store.receive(datagram(samples, self.sequence), "127.0.0.1", self.now_s)
            self.store.sweep(self.now_s)

    def active(self, query="", agents="ALL"):
        return {f["key"]: round(f["value"]) for f in self.get(f"/activeflows/{agents}/f/json?{query}")}


def sample(src, port=1, protocol=17, size=100):
    return flow_sample(frame(f"10.0.0.{src}", "10.0.0.99", protocol), port, 10, size)


@pytest.fixture
def rig():
    return ApiRig()


def test_definitions_are_clamped_listed_and_deleted(rig):
    assert rig.put(keys="ipsource", n="100", t=0) == (204, None)
    found = rig.get("/flow/f/json")
    assert (found["n"], found["t"], found["fs"]) == (20, 0.2, ",") and rig.get("/flow/json") == {"f": found}
    assert rig.api.answer("DELETE", "/flow/f/json")[0] == 204
    assert rig.api.answer("GET", "/flow/f/json")[0] == 404 and rig.active() == {}


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"keys": "ipsorce"}, "did you mean ipsource"),
        ({"value": "bits"}, "bits"),
        ({"kesy": "vlan"}, "unknown key 'kesy'"),
        ({"t": float("nan")}, "finite"),
        ({"filter": "(vlan=1"}, "not closed"),
        ({"filter": "vlan=1&"}, "expected key=value"),
        ({"filter": "vlan~["}, "bad pattern"),
        ({"filter": "(" * 2000}, "limit"),
    ],
)
def test_a_bad_definition_is_refused_and_the_old_one_stays(rig, definition, cause):
    rig.put(keys="vlan")
    status, text = rig.put(**definition)
    assert status == 400 and cause in text and rig.get("/flow/f/json")["keys"] == "vlan"


def test_active_flows_merge_hops(rig):
    rig.put(keys="ipsource,ipprotocol", t=0.2, fs="|")
    rig.send(sample(1), sample(1, port=2), sample(2, size=300), seconds=5)
    rig.put(keys="ipsource,ipprotocol", t=0.2, fs="|")
    assert list(rig.active().items()) == [("10.0.0.2|17", 3000), ("10.0.0.1|17", 1000)]
    assert rig.active("aggMode=sum", "127.0.0.9;127.0.0.1")["10.0.0.1|17"] == 2000
    assert (
        rig.active("maxFlows=1") == rig.active("minValue=2000") == rig.active("filter=*.2|*") == {"10.0.0.2|17": 3000}
    )
    assert rig.active(agents="127.0.0.9") == {}
    assert rig.api.answer("GET", "/activeflows/ALL/f/json?maxFlows=many")[0] == 400


def test_each_data_source_shows_its_n_largest(rig):
    rig.put(keys="ipsource")
    rig.send(*(sample(src, size=100 + src) for src in range(1, 31)))
    assert list(rig.active()) == [f"10.0.0.{src}" for src in range(30, 25, -1)]


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("ipprotocol=6,17", 70),
        ("ipprotocol!=6", 60),
        ("ipsource=10.0.0.1|ipprotocol=17&inputifindex=3", 50),
        ("(ipsource=10.0.0.1 | ipprotocol=17) & inputifindex = 3", 40),
        ("ipsource~'.*\\.(1|2)'", 30),
        ("udpdestinationport!~50..", 10),
    ],
)
def test_filters(rig, text, frames):
    rig.put(filter=text, value="frames", t=0.2)
    rig.send(sample(1, protocol=6), *[sample(2)] * 2, *[sample(3, port=3)] * 4, seconds=5)
    assert rig.active("aggMode=sum") == {"": frames}


def test_the_flow_log(rig):
    rig.put(keys="ipsource", log=True, activeTimeout=2, t=0.2)
    rig.put("starts", keys="ipsource", log=True, flowStart=True)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(rig.get, "/flows/json?flowID=-1&timeout=60&name=starts")
        rig.send(sample(1), seconds=4)
        assert [entry["flowKeys"] for entry in waiting.result()] == ["10.0.0.1"]
    rig.send(seconds=5)
    assert [(e["flowID"], e["value"]) for e in rig.get("/flows/json?name=f")] == [(2, 1000), (1, 3000)]
    assert rig.get("/flows/json?flowID=2&timeout=0.01") == []
    assert len(rig.get("/flows/json?flowID=500")) == 3, "an id from before a restart"


def test_interface_metrics(rig):
    def poll(octets, packets):
        counts = {"ifspeed": 10**6, "ifoutucastpkts": packets, "ifindiscards": 2**32 - 1, "ifstatus": 1}
        rig.send(
            *(
                counter_sample(7 + i, 26, i + 1, f"s1-eth{i + 1}", ifoutoctets=octets * (i + 1), **counts)
                for i in range(3)
            )
        )

    poll(5000, 2**32 - 5)
    assert rig.get("/metric/ALL/ifoutoctets/json") == [{"metricName": "ifoutoctets", "metricN": 0}]
    poll(17500, 5)
    names = "ifoutoctets,sum:ifoutoctets,med:ifoutoctets,7.ifoututilization,min:ifoutpkts,ifoperstatus,ifindiscards"
    values = [metric.get("metricValue") for metric in rig.get(f"/metric/127.0.0.1/{names}/json")]
    assert values == [37500, 75000, 25000, 10, 10, "down", None]
    table = rig.get("/table/ALL/of_dpid,of_port,sort:ifoutoctets:-1/json")
    assert [[cell["metricValue"] for cell in row] for row in table] == [["000000000000001a", "3", 37500]]
    assert [m["dataSource"] for m in rig.get("/dump/ALL/ifindex/json?ifname=*eth2")] == ["8"]
    assert rig.get("/metric/127.0.0.1/json")["7.ifname"] == "s1-eth1" and "ifspeed" in rig.get("/metrics/json")
    assert rig.api.answer("GET", "/metric/ALL/sum:ifname/json")[0] == 400
    poll(0, 0)
    assert rig.get("/dump/ALL/ifoutoctets/json") == [], "a reset is no rate"


def test_a_definition_is_a_metric(rig):
    rig.put(keys="ipsource")
    rig.send(sample(1), sample(2, size=200))
    assert [top["key"] for top in rig.get("/metric/ALL/f/json")[0]["topKeys"]] == ["10.0.0.2", "10.0.0.1"]
