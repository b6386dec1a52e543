"""AICB's and SimAI's workload files."""

import re

import pytest

from netmodel.errors import InputError
from netmodel.formats.workload_files import read_workload
from netmodel.jobs.announcement import ModelSizes, Parallelism
from netmodel.jobs.layout import layout_groups

MB = 1_000_000
HEADER = "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count\n"
END = "CommType.epoch_end,None,None,0,,None,None,,None,None,None,1\n"


def row(kind, axis, ranks, size, stage="step", additional="", elapsed=None, count=1):
    group = f"CommGroup.{axis}" + ("" if axis == "all" else "_group") if axis else None
    return f"CommType.{kind},{group},{ranks},{size},{stage},None,None,{additional},{elapsed},None,None,{count}\n"


def layer(forward="NONE 0", backward="NONE 0", weights="NONE 0", times=(0, 0, 0), name="layer"):
    return f"{name} -1 {times[0]} {forward} {times[1]} {backward} {times[2]} {weights} 100\n".replace(" ", "\t")


def simai(settings, *layers):
    header = f"HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: {settings}"
    return f"{header}\n{len(layers)}\n{''.join(layers)}"


SETUP = row("broadcast", "dp", 4, 900 * MB, "init.model") + row("barrier", "all", 4, 7, "init") + END
STEP = (
    row("all_reduce", "tp", 2, 3 * MB, "forward", count=2)
    + row("reduce_scatter", "dp", 4, 40 * MB)
    + row("all_gather_into_tensor", "dp", 4, 20 * MB)
    + END
)
AICB = "[rank0 ~ rank7]\n" + HEADER + SETUP + STEP
SIMAI = simai(
    "2 ep: 1 pp: 1 vpp: 1 ga: 1 all_gpus: 8 checkpoints: 0 checkpoint_initiates: 0 pp_comm: 0",
    layer(f"ALLREDUCE {3 * MB}", f"ALLREDUCE {3 * MB}", f"REDUCESCATTER {40 * MB}", (10**8, 2 * 10**8, 10**8)),
    layer(weights=f"ALLGATHER {20 * MB}", times=(10**8, 0, 0)),
)
NO_SIZE = simai("2 checkpoints: 0", layer(weights=f"ALLREDUCE {MB}"))


@pytest.fixture
def read(tmp_path):
    def read(text, ranks=None, **given):
        (path := tmp_path / "workload").write_bytes(text.encode())
        return read_workload(path, ranks, **given)

    return read


def phase(workload, name, kind="ring"):
    return {g.ranks: pytest.approx(g.megabytes) for g in workload.groups if (g.phase, g.kind) == (name, kind)}


@pytest.mark.parametrize(("text", "compute_s"), [(AICB, 0), (SIMAI, 0.5)], ids=["aicb", "simai"])
def test_one_job_reads_alike_in_both_formats(read, text, compute_s):
    workload = read(text)
    assert (workload.ranks, workload.parallel, workload.compute_s) == (8, Parallelism(dp=4, tp=2), compute_s)
    assert phase(workload, "tp") == {(0, 1): 6, (2, 3): 6, (4, 5): 6, (6, 7): 6}
    assert phase(workload, "dp") == {(0, 2, 4, 6): 30, (1, 3, 5, 7): 30}
    assert len(workload.groups) == 6
    assert read(text, 8) == workload


SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: re.sub("[,\t]", ";", text),
    "commas": lambda text: text.replace("\t", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
    "lower case": str.lower,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: "Data of rank0, March\nDATA\n\n" + text,
    "fence": lambda text: f"```\n{text}# checked\n```\n",
    "quoted": lambda text: re.sub("[^,\t\n]+", r'"\g<0>"', text),
    "exponents": lambda text: text.replace("40000000", "4.00E+07"),
    "through pandas": lambda text: text.replace(",None", ",").replace(",4,", ",4.0,"),
}


@pytest.mark.parametrize("text", [AICB, SIMAI], ids=["aicb", "simai"])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, text, way):
    assert read(SAVED[way](text)) == read(text)


def test_several_steps_give_their_mean_and_an_unfinished_one_is_left_out(read):
    second, unfinished = row("all_reduce", "dp", 4, 50 * MB) + END, row("all_reduce", "dp", 4, 999 * MB)
    assert phase(read(AICB + second + unfinished), "dp")[0, 2, 4, 6] == 40


def test_the_set_up_is_left_out_without_the_names_of_stages_too(read):
    assert read(AICB.replace(",stage,", ",note,")) == read(AICB) == read(AICB.replace(SETUP, ""))


def test_a_benchmark_needs_no_title_and_its_warm_up_is_left_out(read):
    text = HEADER + row("all_to_all", "dp", 3, 9 * MB, "warmup") + END + row("all_to_all", "dp", 3, 2 * MB) * 2 + END
    assert phase(read(text), "dp", "all-to-all") == {(0, 1, 2): 4}
    assert phase(read(text.replace(END, "")), "dp", "all-to-all") == {(0, 1, 2): 4}


def stage(number, gradients_mb):
    passes = [("isend", "send_next"), ("irecv", "recv_next")] * (number < 2)
    passes += [("irecv", "recv_prev"), ("isend", "send_prev")] * (number > 0)
    return (
        f"[ pp_stage{number}: [{', '.join(f'rank{16 * number + i}' for i in range(16))}] ]\n{HEADER}"
        + row("all_reduce", "pp", 3, 8, "init.model_setup")
        + END
        + "".join(row(kind, "pp", 1, 5 * MB, "forward_step", way) for kind, way in passes * 2)
        + row("all_reduce", "dp", 16, gradients_mb * MB)
        + END
    )


def test_each_stage_of_a_pipeline_has_its_own_section(read):
    workload = read(stage(0, 30) + stage(1, 10) + stage(2, 20))
    assert workload.parallel == Parallelism(dp=16, pp=3)
    assert phase(workload, "pp", "pipeline") == {(i, i + 16, i + 32): 10 for i in range(16)}
    assert {ranks[0]: size for ranks, size in phase(workload, "dp").items()} == {0: 30, 16: 10, 32: 20}


def test_one_stage_stands_for_those_that_are_not_described(read):
    assert read(stage(0, 30)) == read(stage(0, 30) + stage(1, 30) + stage(2, 30))


def test_the_number_of_stages_may_follow_from_the_ranks(read):
    text = HEADER + row("isend", "pp", 1, MB, additional="send_next") + row("all_reduce", "dp", 2, MB)
    assert phase(read(text, 6), "pp", "pipeline") == {(0, 2, 4): 1, (1, 3, 5): 1}


def test_the_experts_group_size_is_asked_for_unless_a_row_gives_it(read):
    dispatch, gradients = row("all_to_all", "ep", None, 4 * MB), row("all_reduce", "dp", 4, MB)
    with pytest.raises(InputError, match="its experts are spread; give ep"):
        read(HEADER + dispatch + gradients)
    assert phase(read(HEADER + dispatch + gradients, ep=2), "ep", "all-to-all") == {(0, 1): 4, (2, 3): 4}
    workload = read(HEADER + dispatch + row("all_to_all", "ep", 2, MB) + gradients)
    assert (workload.parallel.ep, phase(workload, "ep", "all-to-all")) == (2, {(0, 1): 5, (2, 3): 5})


def test_the_rarer_groups_of_aicb(read):
    sizes = {"tp": 2, "dp": 2, "pp": 3, "ep": 2, "ep_tp": 4, "embedding": 2, "all": 12}
    workload = read(HEADER + "".join(row("reduce", axis, size, 2 * MB) for axis, size in sizes.items()))
    assert phase(workload, "ep_tp") == {(0, 1, 2, 3): 1, (4, 5, 6, 7): 1, (8, 9, 10, 11): 1}
    assert phase(workload, "embedding") == {(0, 8): 1, (1, 9): 1, (2, 10): 1, (3, 11): 1}
    assert phase(workload, "all") == {tuple(range(12)): 1}


@pytest.mark.parametrize(
    ("size", "elapsed", "sending_ms", "compute_s"),
    [
        (250_000_000, None, None, 0.5),
        ("((8 1 4) (4 2))", 250_000_000, None, 0.5),
        ("((8 1 4) (4 2))", 250.0, 1.5, 0.5),
        ("((8, 1, 4), (4, 2))", None, None, 0),
    ],
)
def test_computing_is_in_nanoseconds_but_in_the_log_of_a_run_in_milliseconds(
    read, size, elapsed, sending_ms, compute_s
):
    computing = row("computation", None, None, size, elapsed=elapsed)
    text = HEADER + computing * 2 + row("all_reduce", "dp", 2, MB, elapsed=sending_ms) + END
    assert read(text).compute_s == compute_s


@pytest.mark.parametrize("passed", [" pp_comm: 500000.0", " pp_comm 500000", "\npp_comm 500000"])
def test_simai_with_a_pipeline_and_experts(read, passed):
    experts = layer(f"ALLTOALL_EP {MB}", f"ALLTOALL_EP {2 * MB}", f"REDUCESCATTER_DP_EP {8 * MB}")
    workload = read(simai(f"2 ep: 2 pp: 2 vpp: 3 ga: 4 all_gpus: 16 checkpoints: 2 0 1{passed}", experts))
    assert workload.parallel == Parallelism(dp=4, pp=2, tp=2, ep=2)
    assert phase(workload, "pp", "pipeline") == {(i, i + 8): 6 for i in range(8)} | {(i + 8, i): 4 for i in range(8)}
    assert phase(workload, "ep", "all-to-all") == {(i, i + 2): 3 for i in (0, 1, 4, 5, 8, 9, 12, 13)}
    assert phase(workload, "ep_dp") == {(i, i + 4): 4 for i in (0, 1, 2, 3, 8, 9, 10, 11)}


@pytest.mark.parametrize(("written", "given", "megabytes"), [(5, None, 2), (1, None, 2), (5, 3, 6)])
def test_the_vpp_that_aicb_writes_is_a_stages_layers_and_no_interleaving(read, written, given, megabytes):
    layers = [layer(name=name) for name in ("attention_column", "attention_row", "mlp_column", "mlp_row")] * 5 * 2
    text = simai(f"1 ep: 1 pp: 2 vpp: {written} ga: 2 all_gpus: 2 pp_comm: {MB}", *layers)
    assert phase(read(text, vpp=given), "pp", "pipeline")[0, 1] == megabytes


@pytest.mark.parametrize(("axis", "size"), [("dp", 1), ("dp", None), ("pp", 1)])
def test_a_micro_test_of_aicb_asks_for_its_ranks_and_runs_on_all(read, axis, size):
    text = HEADER + row("all_reduce", axis, size, 4096, "warmup") + END
    text += row("all_reduce", axis, size, MB, "test_step") + row("all_reduce", axis, size, 2 * MB, "test_step") + END
    with pytest.raises(InputError, match="give ranks"):
        read(text)
    assert phase(read(text, 3), "dp") == {(0, 1, 2): 3}


def test_ranks_that_no_group_accounts_for_are_tensor_parallel(read):
    text = "[rank0 ~ rank7]\n" + HEADER + row("all_reduce", "dp", 4, MB, "test_step")
    assert phase(read(text), "dp") == {(0, 2, 4, 6): 1, (1, 3, 5, 7): 1}


def test_experts_may_take_the_tensor_parallel_ranks_too(read):
    workload = read(simai("4 ep: 8 all_gpus: 8", layer(f"ALLTOALL_EP {MB}")))
    assert (workload.parallel.tp, phase(workload, "ep", "all-to-all")) == (4, {tuple(range(8)): 1})


def test_a_micro_benchmark_runs_on_all_ranks(read):
    text = "MICRO\n2\n" + layer(weights=f"ALLTOALL {MB}") + layer(weights=f"ALLTOALL {2 * MB}")
    assert phase(read(text, 3), "dp", "all-to-all") == {(0, 1, 2): 3}


def test_a_wrong_count_is_forgiven_if_the_rows_reach_the_end_of_a_step(read):
    assert read(SIMAI + layer(name="cross_entropy3")) == read(SIMAI)


REFUSED = [
    ("", None, "the file is empty"),
    ("src,dst\nh1,h2\n", None, "not a workload: .* begins 'src,dst'"),
    ("id\tName\tHidden_size\n1\ttiny\t64\n", None, "not a workload, but a list of models' sizes"),
    (NO_SIZE, None, "does not say how many ranks .* a multiple of 2"),
    (NO_SIZE, 7, "7 ranks do not fit the file's tp 2 by pp 1, which takes a multiple of 2"),
    (NO_SIZE, 2, "nothing is sent in a step"),
    (NO_SIZE, 0, "1 to 16,384 ranks, not 0"),
    (NO_SIZE, 10**12, "1 to 16,384 ranks"),
    (SIMAI, 16, "the file is for 8 ranks, not 16"),
    (SIMAI.replace("ep: 1", "ep: 3"), None, "ep 3 does not divide"),
    (SIMAI.replace("pp: 1", "pp: 0"), None, "line 1: pp '0' is not a whole number"),
    (SIMAI.replace("\n2\n", "\n3\n"), None, "announces 3 rows, but 2 follow"),
    (SIMAI.replace("\n2\n", "\n"), None, "line 2: expected the number of rows"),
    (SIMAI.splitlines()[0], None, "nothing follows the header"),
    (SIMAI.replace("ALLGATHER", "GATHER"), None, "line 4: unknown collective 'GATHER'"),
    (SIMAI.replace("GATHER\t20000000", "GATHER\t20,000,000"), None, "line 4: 14 fields, where a row has 12"),
    (SIMAI.replace("GATHER\t20000000", "GATHER\t20.000"), None, "separator of thousands"),
    (SIMAI.replace("GATHER\t20000000", "GATHER\tnan"), None, "the size 'nan' is not a number"),
    (SIMAI.replace("GATHER\t20000000", "GATHER\t1e17"), None, "megabytes: .* less than or equal"),
    (simai("2 all_gpus: 16384", layer("ALLTOALL 1", "ALLREDUCE 1", "ALLREDUCE 1")), None, "past the limit of 16,384"),
    (AICB.replace("rank7", "rank8"), None, "9 ranks do not fit the file's tp 2 by pp 1 by dp 4, which takes 8"),
    (AICB.replace("rank7", "rank99999999"), None, "1 to 16,384 ranks"),
    (AICB + AICB, None, "two sections describe rank 0"),
    (AICB.removesuffix(END), None, "is the file cut short"),
    (HEADER + SETUP, None, "nothing is sent in a step"),
    (AICB.replace("msg_size", "bytes"), None, "row 2: the column msg_size is missing"),
    (AICB.replace("reduce_scatter", "scatter"), None, "row 7: unknown comm_type 'scatter'"),
    (AICB.replace("tp_group", "cp_group"), None, "row 6: unknown comm_group 'cp_group'"),
    (AICB.replace(",4,20000000", ",8,20000000"), None, "row 8: this group has 8 ranks here, and 4 in an earlier"),
    (AICB.replace(",20000000", ",-5"), None, "row 8: msg_size '-5' is not from 0"),
    (AICB.replace(",20000000", ",20,000,000"), None, "row 8: 14 cells under a header of 12"),
    (AICB.replace(",", " "), None, "count is missing"),
    (HEADER + "\n" * 1_100_000, None, "past the limit of 1,000,000 rows"),
]


@pytest.mark.parametrize(("text", "ranks", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_a_refusal_names_the_file_and_the_cause(read, text, ranks, cause):
    with pytest.raises(InputError, match=f"workload[:,].*{cause}"):
        read(text, ranks)


@pytest.mark.parametrize(
    ("name", "ranks", "tp", "tp_mb", "dp_mb", "compute_s"),
    [
        ("G13B-M1-C01_GPT13B_megatron_tp8_pp1_mbs1.csv", None, 8, 3397.42, 4817.22, 0),
        ("L7B-M1-C04_Llama7B_megatron_tp2_pp1_mbs1_A100.txt", 128, 2, 9198.13, 10132.4, 0.10462),
        ("G175B-M1-C03_GPT175B_megatron_tp8_pp1_mbs1_A100.txt", 128, 8, 7884.07, 5587.66, 0.18681),
    ],
)
def test_the_public_workloads(public_data, name, ranks, tp, tp_mb, dp_mb, compute_s):
    workload = read_workload(public_data / "aicb" / name, ranks)
    assert workload.parallel == Parallelism(dp=128 // tp, tp=tp)
    assert len(workload.groups) == 128 // tp + tp
    found = (workload.groups[0].megabytes, workload.groups[-1].megabytes, workload.compute_s)
    assert found == pytest.approx((tp_mb, dp_mb, compute_s), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "parallel", "model", "rows_left_out"),
    [
        ("G13B*", {"tp": 8, "dp": 16}, {"parameters": "13B", "hidden": 5120, "layers": 40}, ()),
        # These rows all-reduce every parameter, and the embeddings, within tp. Megatron does not, nor does AICB's CSV.
        (
            "L7B*",
            {"tp": 2, "dp": 64},
            {"parameters": "7B", "hidden": 4096, "layers": 32},
            ("layernorm", "embedding_norm"),
        ),
    ],
)
def test_a_layout_and_a_model_send_what_the_public_workloads_do(
    public_data, read, name, parallel, model, rows_left_out
):
    lines = next((public_data / "aicb").glob(name)).read_text().splitlines(keepends=True)
    workload = read("".join(line for line in lines if not line.startswith(rows_left_out)), 128)
    groups = layout_groups(Parallelism(**parallel), ModelSizes(sequence=2048, **model))
    for axis in ("tp", "dp"):
        ours, theirs = ({g.ranks: g.megabytes for g in own if g.phase == axis} for own in (groups, workload.groups))
        assert ours == pytest.approx(theirs, rel=0.1)


def test_the_public_list_of_models_is_no_workload(public_data):
    with pytest.raises(InputError, match="not a workload, but a list of models"):
        read_workload(public_data / "aicb" / "Workload_spec_v1.1.csv")
