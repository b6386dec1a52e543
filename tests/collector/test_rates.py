"""Rates, on a simulated clock, from a bridge that batches its samples as Open vSwitch does."""

import random
import struct
from statistics import fmean

import pytest

from collector import flows, store
from collector.definition import Definition
from collector.store import Store
from collector.synthetic import datagram, flow_sample, frame, tagged

SAMPLE = flow_sample(frame("10.0.0.1", "10.0.0.2"), 7, rate=1, frame_bytes=1)
TICKS = 100  # A second.


def readings(samples_per_s, seconds, t=0.7, random_times=False):
    """The rate at each tenth of a second. A datagram leaves when it is full, or once a second."""
    held, sequence, due, rng, found = 0, 0, 1.0, random.Random(1), []
    collected = Store()
    collected.define("f", Definition(keys="ipsource", value="bytes", t=t))

    def flush(now_s):
        nonlocal held, sequence
        if held:
            collected.receive(datagram([SAMPLE] * held, sequence := sequence + 1), "", now_s)
        held = 0

    for tick in range(seconds * TICKS):
        due -= samples_per_s(tick / TICKS) / TICKS
        while due <= 0:
            if held == 6:
                flush(tick / TICKS)
            held, due = held + 1, due + (rng.expovariate(1) if random_times else 1)
        if tick % TICKS == 0:
            flush(tick / TICKS)
            collected.sweep(tick / TICKS)
        if tick % 10 == 5:
            found.append(sum(rates[0].value for _, rates in collected.tables["f"].largest(tick / TICKS)))
    return found


@pytest.mark.parametrize("t", [0.5, 1.0])
@pytest.mark.parametrize("rate", [4, 150])
def test_late_batches_make_no_sawtooth(rate, t):
    assert readings(lambda _: rate, 12, t)[70:] == pytest.approx([rate] * 50, rel=0.04)


@pytest.mark.parametrize(("rate", "seconds"), [(3, 1500), (20, 400), (150, 60)])
def test_randomly_sampled_rates_are_unbiased(rate, seconds):
    assert fmean(readings(lambda _: rate, seconds, random_times=True)[50:]) == pytest.approx(rate, rel=0.05)


def test_a_step_shows_within_a_second_and_an_ended_flow_goes():
    found = readings(lambda now_s: 150 if 2 <= now_s < 6 else 0, 14)
    assert found[19] == 0 and found[30] > 0.7 * 150 and max(found) < 1.05 * 150
    assert found[85] < 0.15 * 150 and found[-1] == 0


def test_lost_late_repeated_and_restarted_datagrams():
    collected = Store()
    for sequence, uptime_ms in [(2**32 - 1, 9000), (0, 9000), (3, 9000), (3, 9000), (2, 9000), (1, 0), (2, 0)]:
        collected.receive(datagram([SAMPLE], sequence, uptime_ms=uptime_ms), "", 0.0)
    report = collected.agents["127.0.0.1"].report(0.0)
    counts = [report[f"sFlowDatagrams{name}"] for name in ("Received", "Lost", "OutOfOrder", "Duplicates")]
    assert counts == [7, 1, 1, 1] and report["sFlowFlowSamples"] == 6


def test_tables_stay_within_their_limits_and_empty_again(monkeypatch):
    monkeypatch.setattr(flows, "MAX_FLOWS", 3)
    monkeypatch.setattr(store, "MAX_AGENTS", 5)
    collected = Store()
    collected.define("f", Definition(keys="ipsource", value="bytes"))
    for round_s in (0.0, 1000.0):
        for agent in range(10):
            collected.receive(datagram([SAMPLE], 1, agent=f"127.0.0.{agent}"), "", round_s)
        assert (len(collected.agents), len(list(collected.tables["f"].largest(round_s)))) == (5, 3)
        collected.sweep(round_s + 999)
    assert not collected.agents and (collected.refused, collected.tables["f"].refused) == (10, 4)


@pytest.mark.parametrize(
    "arrives", [lambda number: number % 4 == 0, lambda number: number % 200 < 60], ids=["even", "bursts"]
)
def test_lost_datagrams_are_made_up_for(arrives):
    collected, found = Store(), []
    collected.define("f", Definition(keys="ipsource", value="bytes", t=0.7))
    for number in filter(arrives, range(6000)):
        collected.receive(datagram([SAMPLE] * 6, number + 1), "", number / 1000)
        found += [rates[0].value for _, rates in collected.tables["f"].largest(number / 1000)] * (number > 4000)
    assert (min(found), max(found)) == pytest.approx((6000, 6000), rel=0.05)


def test_a_header_that_begins_with_ip_gives_its_flow():
    packet = frame("10.0.0.1", "10.0.0.2", 6, (7, 80))[14:78]
    sample = tagged(
        1, struct.pack("!8I", 1, 7, 10, 10, 0, 7, 8, 1) + tagged(1, struct.pack("!4I", 11, 1500, 0, 64) + packet)
    )
    collected = Store()
    collected.define("f", Definition(keys="ipsource,ipdestination,tcpdestinationport", value="bytes"))
    collected.define("macs", Definition(keys="macsource", value="bytes"))
    collected.receive(datagram([sample], 1), "", 0.0)
    assert [rate.key for _, rates in collected.tables["f"].largest(0.0) for rate in rates] == ["10.0.0.1,10.0.0.2,80"]
    assert not list(collected.tables["macs"].largest(0.0))
