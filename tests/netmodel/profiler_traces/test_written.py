"""What only GPU jobs put into a trace, and traces that cannot be read."""

import gzip
import json

import pytest

from mirrorplane import InputError, read_job
from netmodel.formats.job_file import read_source
from netmodel.formats.profiler_traces import events, stream
from tests.netmodel.profiler_traces.written import GpuTrace, ddp_trace


def test_computing_between_buckets_could_hide_sending(tmp_path):
    source = read_source(ddp_trace().save(tmp_path / "ddp.pt.trace.json"))
    job, (group,) = source.announcement, source.announcement.groups
    assert (job.name, job.hosts, job.ranks_per_host, job.library) == ("ddp", 8, 8, "nccl")
    assert (group.kind, group.ranks, group.megabytes) == ("ring", tuple(range(64)), 4.0)
    assert (job.compute_s, job.overlap_s, source.measured_step_s) == pytest.approx((0.03, 0.05, 0.1), abs=1e-4)


def test_parts_of_steps_and_a_slow_first_step_are_left_out(tmp_path):
    trace = ddp_trace()
    trace.collective("allreduce", 10**7, range(64), -950, 10)
    trace.step(-900, 900)
    trace.collective("broadcast", 10**7, range(64), -800, 10)
    trace.step(300, 0.2)
    source = read_source(trace.save(tmp_path / "t.json"))
    assert [group.megabytes for group in source.announcement.groups] == [4.0]
    assert source.measured_step_s == pytest.approx(0.1)


@pytest.mark.parametrize(("optimizer", "megabytes", "note"), [(True, 4, "the optimizer's"), (False, 12, "all of it")])
def test_a_trace_with_no_marks_says_what_a_step_is_taken_to_be(tmp_path, optimizer, megabytes, note):
    trace = ddp_trace()
    trace.events = [event for event in trace.events if "ProfilerStep" not in event["name"]]
    for start in (99, 199, 299) * optimizer:
        trace.add("user_annotation", "Optimizer.step#SGD.step", start, 1)
    source = read_source(trace.save(tmp_path / "t.json"))
    assert source.announcement.groups[0].megabytes == megabytes
    assert note in source.notes[0]


def test_one_rank_of_a_megatron_job_stands_for_all(tmp_path):
    trace = GpuTrace(rank=41, world=96)  # tp 8, dp 4, pp 3.
    trace.step(0, 100)
    trace.compute(0, 40)
    trace.collective("recv", 10**6, range(9, 96, 32), 1, 5, **{"Src Rank": 9})
    trace.collective("allreduce", 10**8, range(40, 48), 40, 30, "TENSOR")
    trace.collective("send", 10**6, range(9, 96, 32), 70.1, 5, **{"Dst Rank": 73})
    trace.collective("_reduce_scatter_base", 4 * 10**6, range(33, 64, 8), 75.2, 10, "DATA")
    trace.collective("_allgather_base", 10**6, range(33, 64, 8), 85.3, 10, "DATA")
    job = read_job(trace.save(tmp_path / "t.json"))
    found = {(group.phase, group.ranks): group.megabytes for group in job.groups}
    assert len(found) == 12 + 64 + 24 + 24
    assert found["all-reduce TENSOR", tuple(range(88, 96))] == 200
    assert found["send, turn 1", (0, 32)] == found["send, turn 2", (63, 95)] == 2
    assert found["reduce-scatter DATA", (7, 15, 23, 31)] == found["all-gather DATA", (64, 72, 80, 88)] == 4
    assert job.compute_s + job.overlap_s == pytest.approx(0.075, abs=1e-3)  # Tensor parallelism stays inside a server.
    wider = read_job(tmp_path / "t.json", dp=8)
    assert {len(group.ranks) for group in wider.groups if "DATA" in group.phase} == {8}
    assert {group.ranks[1] - group.ranks[0] for group in wider.groups if group.kind == "send"} == {64}


def test_an_old_trace_shows_its_groups_by_shapes_and_streams(tmp_path):
    trace = GpuTrace(rank=9, world=16, named=False)
    trace.step(0, 100)
    trace.collective("_allgather_base", 1000, range(8, 16), 10, 5, stream=30, shapes=[[8000], [1000], []])
    trace.collective("allreduce", 3000, range(8, 16), 20, 5, stream=30)
    trace.collective("allreduce", 5000, range(16), 30, 5, stream=20)
    found = {
        (group.ranks[0], len(group.ranks), group.megabytes)
        for group in read_job(trace.save(tmp_path / "t.json")).groups
    }
    assert found == {(0, 8, 0.008), (8, 8, 0.008), (0, 8, 0.006), (8, 8, 0.006), (0, 16, 0.01)}


def test_a_trace_may_be_saved_anew_in_any_order(tmp_path):
    document = ddp_trace().document()
    plain = read_job(ddp_trace().save(tmp_path / "t.json"), hosts=8)
    text = json.dumps(
        {"traceEvents": document["traceEvents"][::-1], "distributedInfo": document["distributedInfo"]}, indent=2
    )
    (tmp_path / "t.JSON.GZ").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert read_job(tmp_path / "t.JSON.GZ", hosts=8) == plain


TEXT = json.dumps(ddp_trace().document()).encode()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("t.json", TEXT[:-100], "cut short"),
        ("t.json", TEXT[:-2], "cut short"),
        ("t.json.gz", gzip.compress(TEXT)[:-20], "cut short"),
        ("t.json.gz", TEXT, "cannot be unpacked"),
        ("t.json", b"", "is empty"),
        ("t.json", b'{"loss": [1, 2]}', "not a trace"),
        ("t.json", b"[1, 2]", "not a trace"),
        ("t.json", TEXT.replace(b'"pid": 1,', b'"pid": ,', 1), "not valid JSON"),
        ("t.json", TEXT.replace(b'"dur": 100000', b'"dur": 1e999', 1), "event 1 is not as"),
        ("t.json", TEXT.replace(b"1000000,", b"-5,"), "out of range"),
        ("t.json", TEXT.replace(b"1000000,", b"9" * 5000 + b","), "400 digits"),
        ("t.json", TEXT.replace(b"1000000,", b"1e" + b"9" * 30 + b","), "is not as"),
        ("t.json", TEXT.replace(b"1000000,", b"[1," * 50_000), "1,000 levels"),
        ("t.json", TEXT.replace(b"BFloat16", b"Wide"), "type 'Wide'"),
        ("t.json", TEXT.replace(b'"world_size": 64', b'"world_size": 99999'), "1 to 16,384 ranks"),
        ("t.json", TEXT.replace(b'"world_size": 64', b'"world_size": 8'), "not among the job's"),
        ("t.json", TEXT.replace(b"distributedInfo", b"other"), "job's size is unknown"),
        ("t.json", b'{"traceEvents": [{"ph": "M"}]}', "no collective"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_usable_trace_gets_a_message(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_job(tmp_path / name)


@pytest.mark.parametrize(("module", "limit"), [(stream, "MAX_TRACE_BYTES"), (events, "MAX_CALLS")])
def test_a_trace_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(InputError, match=r"past the limit.*profile fewer steps"):
        read_job(ddp_trace().save(tmp_path / "t.json"))


def test_a_folder_holds_one_job(tmp_path):
    with pytest.raises(InputError, match="has no traces"):
        read_job(tmp_path)
    other = ddp_trace()
    other.info["world_size"] = 128
    ddp_trace().save(tmp_path / "a.json"), other.save(tmp_path / "b.json")
    with pytest.raises(InputError, match="another size"):
        read_job(tmp_path)
