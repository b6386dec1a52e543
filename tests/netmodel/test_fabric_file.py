"""Fabric files, and through them the reading of any YAML file."""

import re
from pathlib import Path

import pytest

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Port, Uplink
from netmodel.formats.fabric_file import load_fabric
from netmodel.formats.graphs.export import to_graphml

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = """switches:
  - {name: s1, uplinks: 1}
  - {name: s2, uplinks: 1}
hosts:
  - {name: h1, switch: s1}
"""
SAVED_AS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "fenced": lambda text: f"```yaml\n{text}```\n",
    "no-break spaces": lambda text: text.replace(": ", ":\xa0").replace(", ", ",\xa0").replace("  - ", "\xa0\xa0-\xa0"),
    "capital keys": lambda text: re.sub(r"\b[a-z_]+:", lambda key: key[0].upper(), text),
    "numbers as text": lambda text: re.sub(r": (\d+)\b(?![.x])", r': "\1"', text),
    "comments and markers": lambda text: "---\n" + text.replace("\n", "  # note\n") + "...\n",
}


@pytest.fixture
def load(tmp_path):
    def written(text, name="mine.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return load_fabric(tmp_path / name)

    return written


def test_the_mtu_is_the_fabrics_and_survives_an_export(load):
    assert load(SMALL).mtu == 1500
    assert load(to_graphml(load(SMALL + "mtu: 9000")), "mine.graphml").mtu == 9000
    with pytest.raises(InputError, match=r"mtu.*9216"):
        load(SMALL + "mtu: 65000")


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("name", ["hybrid.yaml", "equipment.yaml"])
def test_a_file_as_people_save_it_reads_as_the_clean_one(load, name, how):
    assert load(SAVED_AS[how]((EXAMPLES / name).read_text()), name) == load_fabric(EXAMPLES / name)


def test_equipment_keeps_the_identities_that_it_was_given():
    fabric = load_fabric(EXAMPLES / "equipment.yaml")
    assert (fabric.switches[2].dpid, fabric.ocs_size, fabric.host["gpu2"].ip) == (0xA0369F000003, 32, "10.0.0.12")
    assert fabric.uplinks[3] == Uplink(Port("rack-b", 50), 24, 56, 10000)


def test_what_is_left_out_goes_round_what_is_named(load):
    fabric = load(
        "switches: [{name: no, uplinks: 2}, {name: 010, uplinks: 2}]\n"
        "hosts: [{name: h1, switch: NO, port: 1}]\n"
        "circuits: [[no, 010], {a: no, b: 010, a_port: 2}]\n"
    )
    assert set(fabric.circuits) == {Circuit(Port("010", 1), Port("no", 3)), Circuit(Port("010", 2), Port("no", 2))}
    assert [(u.ingress, u.egress) for u in fabric.uplinks] == [(1, 5), (2, 6), (3, 7), (4, 8)]


@pytest.mark.parametrize(
    ("written", "dpid"),
    [("16", 16), ("0x1F", 31), ("0000000000000010", 16), ("00:00:00:00:00:00:01:0a", 266), ("1" + "0" * 18, 10**18)],
)
def test_forms_of_a_datapath_id(load, written, dpid):
    assert load(SMALL.replace("name: s1", f"name: s1, dpid: '{written}'")).switches[0].dpid == dpid


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("switch: s1", "switch: s9", "line 5: unknown switch 's9'.*in '- {name: h1, switch: s9}'"),
        ("switch: s1", "switch: s1, mpbs: 5", "line 5: unknown key 'hosts.0.mpbs'"),
        ("switch: s1", "switch: s1, mbps: 1X", "line 5: hosts.0.mbps: .*'X' is not a unit"),
        ("switch: s1", "switch: s1, mbps: .inf", "line 5: hosts.0.mbps"),
        ("switch: s1", "switch: s1, ip: 10.0.0.256", "line 5: hosts.0.ip"),
        ("switch: s1", "switch: s1, switch: s2", "line 5: .*the key 'switch' is given twice"),
        ("name: h1", "name: S2", "line 5: name s2 is used twice"),
        ("name: h1", "name: h1; reboot", "line 5: .*'h1; reboot' is not a name"),
        ("name: s2", "name: s2, dpid: 1", "line 3: datapath id 1 is used twice"),
        ("name: s2", "name: s2, dpid: 0xg", "line 3: .*'0xg'"),
        ("name: s2", "name: s2, dpid: 1000000000000000", "line 3: .*if this is hexadecimal, or 0x38d7ea4c68000"),
        ("s2, uplinks: 1", "s2, uplinks: two", "line 3: .*list of uplinks, or their number.*'two'"),
        ("s2, uplinks: 1", "s2, uplinks: [{ingress: 9}]", "line 3: .*needs `ocs_size`"),
        ("s2, uplinks: 1}", "s2, uplinks: [{egress: 2}]}\nocs_size: 4", r"line 3: egress 2 is outside .* 5\.\.8"),
        ("hosts:", "circuits:\n  - [s1, s2]\n  - [s2, s1]\nhosts:", "line 6: s2 has no free uplink"),
        ("hosts:", "links: [[s1, S1]]\nhosts:", "line 4: the link joins s1 to itself"),
        ("hosts:", "format: 2\nhosts:", "line 4: .*upgrade Mirrorplane"),
        ("  - {name: s2", "\t- {name: s2", "line 3: YAML is indented with spaces, not tabs"),
        ("s2, uplinks: 1}", "s2, uplinks: 1", "line 4: not valid YAML.*begins on line 3"),
        ("hosts:", "hosts: \0", "not valid YAML"),
        (SMALL, "# nothing\n", "the file is empty"),
        (SMALL, "[" * 33 + "]" * 33, "limit of 32 levels"),
        (SMALL, "[" * 100_000, "limit of 32 levels|nesting depth"),
        (SMALL, "&a [*a]", "inside its own anchor"),
        (SMALL, "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)), "1,000,000"),
        (SMALL, "hosts: []\nswitches:\n" + "".join(f"- {{name: s{i}, uplinks: 1024}}\n" for i in range(129)), "limit"),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_a_fault_names_its_file_line_and_text(load, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.yaml[,:] .*({message})"):
        load(SMALL.replace(old, new))


def test_a_file_that_is_absent_or_not_text_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no fabric 'fattre:4'.*fattree:K"):
        load_fabric("fattre:4")
    (tmp_path / "wide.yaml").write_text(SMALL, "utf-16")
    with pytest.raises(InputError, match=r"wide\.yaml: not UTF-8"):
        load_fabric(tmp_path / "wide.yaml")


def test_a_list_past_its_limit_is_refused_before_the_rest_is_read(load):
    switches = "Switches:\n" + "".join(f"  - {{name: s{i}}}\n" for i in range(2048))
    assert len(load(switches + "hosts: []").switches) == 2048
    with pytest.raises(InputError, match="switches: past the limit of 2,048 entries"):
        load(switches + "  - one-more\n  - ]not YAML")
