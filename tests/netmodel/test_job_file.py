"""Jobs from YAML files, and from bare workload files."""

import pytest

from netmodel.errors import InputError
from netmodel.formats.job_file import read_job
from netmodel.jobs.announcement import Announcement

WORKLOAD = """HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2
1
layer -1 2000000000 ALLREDUCE 8000000 0 NONE 0 0 ALLREDUCE 40000000 100
"""
RING = "groups: [{kind: ring, ranks: [0, 1], megabytes: 5}]\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "tiny.txt").write_text(WORKLOAD)
    return tmp_path


@pytest.fixture
def read(folder):
    def read(text, **replaced):
        (folder / "train.yaml").write_bytes(text.encode())
        return read_job(folder / "train.yaml", **replaced)

    return read


def test_a_file_is_an_announcement_named_after_it(read):
    expected = Announcement(
        name="train", hosts=("h1", "h2"), groups=[{"kind": "ring", "ranks": [0, 1], "megabytes": 5}]
    )
    assert read(f"format: 1\nhosts: [h1, h2]\n{RING}") == expected
    assert read(f"\ufeffHosts: h1, h2\r\n\r\n{RING}") == expected
    assert read(f"name: other\nhosts: 2\n{RING}").name == "other"


def test_a_layout_and_a_model_pass_through(read):
    job = read("hosts: 2\nparallel: {dp: 2, tp: 4}\nmodel: {parameters: 1e9, hidden: 8, layers: 2, sequence: 4}\n")
    assert (job.local_ranks, job.model.parameters) == (4, 1e9)


def test_a_workload_is_found_beside_the_file_and_scaled(read):
    job = read("hosts: [h1, h2]\nworkload: data/tiny.txt\nranks: 4\nscale: 0.25\nconnections: 3\nreorder: true\n")
    assert (job.ranks_per_host, job.compute_s, job.reorder) == (2, 0.5, True)
    assert [(group.phase, group.ranks, group.megabytes, job.connections) for group in job.groups] == [
        ("tp", (0, 1), 2, 3),
        ("tp", (2, 3), 2, 3),
        ("dp", (0, 2), 10, 3),
        ("dp", (1, 3), 10, 3),
    ]
    assert Announcement.model_validate_json(job.model_dump_json()) == job


def test_ranks_per_host_gives_the_ranks_and_compute_s_replaces_the_workloads(read):
    job = read("hosts: 3\nworkload: data/tiny.txt\nranks_per_host: 2\ncompute_s: 8\nscale: 0.5\n")
    assert (job.groups[-1].ranks, job.compute_s) == ((1, 3, 5), 4)


def test_arguments_replace_the_files_keys_and_a_bare_workload_gives_the_same_job(read, folder):
    job = read("name: tiny\nhosts: 2\nworkload: data/tiny.txt\nranks: 4\n", hosts="a,b,c", scale=0.1, ranks=6)
    assert (job.hosts, job.ranks_per_host, job.compute_s) == (("a", "b", "c"), 2, 0.2)
    assert read_job(folder / "data" / "tiny.txt", hosts=["a", "b", "c"], scale=0.1, ranks=6) == job
    assert read_job(folder / "data" / "tiny.txt", hosts=2, ranks=4, name="mine").name == "mine"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (RING, "hosts is missing"),
        ("hosts: 2\n", "give groups, or parallel and model, or a workload file"),
        (f"format: 2\nhosts: 2\n{RING}", "line 1: .*formats up to 1"),
        (f"hosts: 2\nsacle: 2\n{RING}", "line 2: unknown key 'sacle'"),
        (f"hosts: 2\nscale: 2\n{RING}", "scale is only for a workload file"),
        (f"hosts: 2\nworkload: data/tiny.txt\n{RING}", "give only one or the other"),
        (f"hosts: [h1, h1]\n{RING}", "host h1 is repeated"),
        (f"hosts: 1\n{RING}", "there is no rank 1"),
        ("hosts: 0\nworkload: data/tiny.txt\nranks: 4\n", "1 to 16,384 hosts, not 0"),
        ("hosts: 2\nworkload: data/tiny.txt\nscale: 0\n", "line 3: scale"),
        ("hosts: 2\nworkload: tiny.txt\n", "tiny.txt: No such file"),
        ('hosts: 2\nworkload: "a\\0b"\n', "line 2: workload"),
        ("hosts: 2\nworkload: data/tiny.txt\n", "tiny.txt: the file does not say how many ranks"),
        ("hosts: 3\nworkload: data/tiny.txt\nranks: 8\n", "8 ranks do not fill 3 hosts evenly; .*: 1, 2, 4, 8"),
        ("hosts: 2\nworkload: data/tiny.txt\nranks: 8\nranks_per_host: 2\n", "8 ranks are not 2 hosts of 2 each"),
        ("hosts: 2\nworkload: data/tiny.txt\nranks: 4\nscale: 1e6\n", "compute_s: .* less than or equal to 86400"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=f"train.yaml[:,].*{cause}"):
        read(text)


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf")])
def test_a_bare_workload_refuses_a_scale_that_is_no_positive_number(folder, scale):
    with pytest.raises(InputError, match="scale"):
        read_job(folder / "data" / "tiny.txt", hosts=2, scale=scale, ranks=4)
