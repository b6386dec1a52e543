import numpy as np
import pytest

from netmodel.errors import InputError
from netmodel.formats.traces import fold, read_coflows, read_matrices, read_trace


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "trace").write_text(text)
        return tmp_path / "trace"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "0 1.5 2 0\n0 3 4 0\n",
        "\ufeffPod A, week 1\r\n\r\n0\t1.5\t2\t0\r\n0\t3\t4\t0",
        "# two matrices\n0,1.5,2,0\n,,,\n0, 3, 4, 0  # the second\n",
        "0;1,5;2;0\n0;3;4E0;0\n",
    ],
)
def test_matrices_read_the_same_however_they_were_saved(saved, text):
    assert read_trace(saved(text)).tolist() == [[[0, 1.5], [2, 0]], [[0, 3], [4, 0]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no traffic"),
        ("1 2 3\n", "line 1: 3 values are no square"),
        ("0 1 2 0\n\n0 1 2\n", "line 3: 3 values, where the first matrix has 4"),
        ("0 1 -2 0\n", "'-2' is not an amount"),
        ("0 1 nan 0\n", "'nan' is not an amount"),
        ("4 2\n1 0 1 0 1 1:5\n", "announces 2 coflows, but 1 follow"),
        ("4 1\n1 0 1 4 1 1:5\n", "line 2: rack 4 is not among"),
        ("4 1\n1 0 1 0 2 1:5\n", "line 2: expected an id"),
        ("4 1\n1 0 9 0\n", "line 2: expected an id"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(saved(text))


def test_a_reducer_fetches_equally_from_each_mapper(saved):
    trace = read_coflows(saved("4 2\n1 2500 2 0 2 2 1:10.0 3:4.0\n2 100 1 0 1 1:1\n"))
    assert [coflow.arrival_s for coflow in trace.coflows] == [0.1, 2.5]
    assert trace.megabits(trace.coflows[1], 2).tolist() == [[0, 16], [40, 0]]


def test_folding_drops_traffic_that_stays_in_a_tor():
    assert fold(np.ones((1, 4, 4)), 2).tolist() == [[[0, 4], [4, 0]]]


def test_the_public_traces_are_as_their_description_says(public_data):
    assert read_matrices(public_data / "meta-pod-a" / "1.hist").shape == (2023, 4, 4)
    trace = read_coflows(public_data / "coflow-fb2010" / "FB2010-1Hr-150-0.txt")
    sizes = sorted((sum(megabytes for _, megabytes in coflow.reducers) for coflow in trace.coflows), reverse=True)
    assert (trace.racks, len(sizes)) == (150, 526)
    assert sum(sizes[:26]) / sum(sizes) == pytest.approx(0.977, abs=0.002)
