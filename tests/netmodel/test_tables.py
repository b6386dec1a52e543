from pathlib import Path

import numpy as np
import pytest

from netmodel.errors import InputError
from netmodel.fabric.builtin import optical, paper
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology
from netmodel.formats.tables import read_circuits, read_demand, read_links, read_pairs, sheet

EXAMPLES = Path(__file__).parents[2] / "examples"
PAPER = paper()
PARALLEL = Topology.initial(optical(2, 2))
LINKS = "src,dst,utilization,up"
READERS = {
    "pairs": lambda path: read_pairs(path, PAPER),
    "links": lambda path: read_links(path, Topology.initial(PAPER)),
    "circuits": lambda path: read_circuits(path, PAPER),
    "demand": lambda path: read_demand(path, PAPER).tolist(),
    "demand-matrix": lambda path: read_demand(path, PAPER).tolist(),
}
SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "padded capitals": lambda text: text.upper().replace(",", " , "),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title and gaps": lambda text: "From src to dst, in May\n\n" + text.replace("\n", ",,\n,,\n") + "# end\n",
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "fenced": lambda text: f"```csv\n{text}```",
}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "mine.csv").write_bytes(text.encode())
        return tmp_path / "mine.csv"

    return write


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("kind", READERS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(file, kind, how):
    clean = EXAMPLES / f"{kind}.csv"
    assert READERS[kind](file(SAVED_AS[how](clean.read_text()))) == READERS[kind](clean)


def test_columns_go_by_name_and_others_are_passed_over(file):
    assert read_pairs(file(",Destination,note,Source\n0,H2,x,s1\n1,h2,,s1\n"), PAPER) == [("s1", "h2")] * 2


def test_utilization_is_one_way_and_down_is_both(file):
    topology, load = READERS["links"](file(f"{LINKS}\ns1,s3,45%,1\ns4,s1,,0\nh1,s1,1,TRUE\n"))
    assert load == {Port("s1", 1): 0.45, Port("s4", 2): 0, Port("h1", 0): 1}
    assert topology.neighbours["s1"] == [(Port("s1", 1), "s3")]


def test_a_row_with_no_port_is_for_the_other_parallel_links(file):
    _, load = read_links(file(f"{LINKS},src_port\ns1,s2,0.9,1,2\ns1,s2,0.1,1,\ns2,s1,0.5,1,\n"), PARALLEL)
    assert load == {Port("s1", 1): 0.1, Port("s1", 2): 0.9, Port("s2", 1): 0.5, Port("s2", 2): 0.5}
    with pytest.raises(InputError, match=r"row 3: row 2 gives .* add src_port"):
        read_links(file(f"{LINKS}\ns1,s2,0.9,1\ns1,s2,0.1,1\n"), PARALLEL)


def test_named_ports_are_kept_for_their_rows(file):
    assert read_circuits(file("a,b,a_port,b_port\ns1,s2,,\ns2,s1,2,1\n"), PAPER) == {
        Circuit(Port("s1", 2), Port("s2", 1)),
        Circuit(Port("s1", 1), Port("s2", 2)),
    }


def test_listed_demand_adds_up_between_racks(file):
    demand = read_demand(file("src,dst,mbps\ns1,s2,1\nh5,h6,2\nh1,h5,9\ns4,s1,4e-1\n"), PAPER)
    assert (demand[0, 1], demand[3, 0], demand.sum()) == (3, 0.4, 3.4)


@pytest.mark.parametrize(
    "text",
    [
        "7,1,2\n3,0,4\n5,6,0\n",
        "s1,s2,s3\n,1,2\n3,-,4\n5,6,\n",
        ",s3,s1,s2\ns2,4,3,0\ns1,2,0,1\ns3,0,5,6\n",
        "from/to,s1,s2,s3\ns1,0,1,2\ns2,3,0,4\ns3,5,6,0\n",
        "# by numpy\n0.0e+00 1.0e+00 2.0e+00\n3.0e+00 0.0e+00 4.0e+00\n5.0e+00 6.0e+00 0.0e+00\n",
    ],
)
def test_forms_of_a_matrix(file, text):
    assert np.array_equal(read_demand(file(text), optical(3, 2)), [[0, 1, 2], [3, 0, 4], [5, 6, 0]])


@pytest.mark.parametrize(
    ("first", "other", "value"),
    [
        ("1,234", "0,5", 1.234),
        ("1,234", "0.5", 1234),
        ("1.234", "0,5", 1234),
        ("1.234", "0.5", 1.234),
        ("1 234,5", "1", 1234.5),
    ],
)
def test_other_numbers_settle_the_decimal_mark(file, first, other, value):
    assert read_demand(file(f"src;dst;mbps\ns1;s2;{first}\ns2;s1;{other}\n"), PAPER)[0, 1] == value


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("pairs", "title\n\nsrc,dst\nh1,h2\nh1,h9\n", "row 5: unknown host 'h9'.*'h1,h9'"),
        ("pairs", "src,dst\nh1,s2\n", "row 2: dst must be a host"),
        ("pairs", "src,dst\n#REF!,h2\n", "row 2: unknown switch or host '#REF!'"),
        ("pairs", "h1,h2\n", "no header src,dst"),
        ("pairs", "src,dst,src\n", "src is there twice"),
        ("pairs", " \n", "empty"),
        ("links", f"{LINKS}\ns1,s2,0.5,1\n", "no link or circuit joins s1 to s2"),
        ("links", f"{LINKS}\ns1,s3,50,1\n", "'50' is not from 0 to 1"),
        ("links", f"{LINKS}\ns1,s3,0,1,1\n", "5 cells under a header of 4"),
        ("links", f"{LINKS}\ns1,s3,0.5,2\n", "up is 1 or 0, not '2'"),
        ("links", f"{LINKS},src_prot\n", "did you mean src_port"),
        ("links", f"{LINKS},src_port\ns1,s3,0.5,1,2\n", "port 2 of s1 does not lead to s3"),
        ("circuits", "a,b\ns1,s2\ns1,s3\ns4,s1\n", "row 4: s1 has no uplink left"),
        ("circuits", "a,b\ns1,S1\n", "to itself"),
        ("circuits", "a,b,a_port\ns1,s2,3\n", "port 3 of s1 is not an uplink"),
        ("demand", "src,dst,mbps\ns1,s2,nan\n", "'nan' is not a number"),
        ("demand", "src,dst,mbps\ns1,s2,1e999\n", "'1e999' is not from 0"),
        ("demand", "src,dst,mbps\ns1,s2,-1\n", "'-1' is not from 0"),
        ("demand", "src,dst,gbps\ns1,s2,1\n", "column mbps is missing"),
        ("demand", "src;dst;mbps\ns1;s2;1.234\n", "could be 1.234 or 1234"),
        ("demand", "0,1,1,1\n" * 3, "3 rows of numbers"),
        ("demand", "0,1,1,1\n" * 5, "row 5: one row too many"),
        ("demand", "0,1,1,1\n0,1,1\n", "row 2: 3 cells"),
        ("demand", "s1,s2,s3,s3\n" + "0,1,1,1\n" * 4, "each of the 4 switches once"),
    ],
)
def test_a_fault_names_its_file_row_and_text(file, kind, text, message):
    with pytest.raises(InputError, match=rf"mine\.csv.*{message}"):
        READERS[kind](file(text))


def test_too_many_rows_are_refused(file):
    with pytest.raises(InputError, match="limit of 1,000,000 rows"):
        read_pairs(file("src,dst\n" + "h1,h2\n" * (sheet.MAX_ROWS + 1000)), PAPER)
