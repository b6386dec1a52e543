"""The journal, and the command that lists and exports it."""

import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from controller import journal as module
from controller.journal import Journal, read_entries
from netmodel.control.actions import Intent
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric

WRITER = """
import itertools, pathlib, sys
from controller.journal import Journal
journal = Journal(pathlib.Path(sys.argv[1]))
for number in itertools.islice(itertools.count(1), 10_000):
    journal.record("rewire", str(number))
    print(number, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a #1?" / "journal.sqlite"


def command(*arguments):
    argv = [sys.executable, "-m", "mirrorplane", "journal", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True)


def test_what_was_recorded_survives_a_kill(path):
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE) as writer:
        told = [int(writer.stdout.readline()) for _ in range(200)]
        writer.kill()
    assert [int(entry.summary) for entry in read_entries(path)][:200] == told
    assert Journal(path).entries() == read_entries(path)


def test_a_controller_lists_its_own_fabrics_entries_and_the_file_keeps_all(rig):
    first = rig("paper").start()
    first.controller.pause(True)
    first.kill()
    second = rig("fattree:4").start()
    assert second.kinds() == []
    second.controller.pause(True)
    assert [entry.fabric for entry in read_entries(second.folder / "journal.sqlite")] == ["paper", "fattree:4"]


def test_its_size_is_bounded(path, monkeypatch):
    monkeypatch.setattr(module, "MAX_ENTRIES", 50)
    sizes = []
    for _ in range(3):
        with closing(Journal(path)) as journal:
            for _ in range(200):
                journal.record("rewire", "x" * 5000, took_ms=1.5, added=["s1:1-s2:1"] * 5000)
        sizes.append(path.stat().st_size)
    assert [entry.id for entry in read_entries(path)] == list(range(551, 601))
    assert read_entries(path)[-1].details == {"took_ms": 1.5, "truncated": True}
    assert sizes[2] == sizes[1]


def test_a_journal_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.sqlite")) as db:
        db.executescript(Path(__file__).with_name("journal-1.sql").read_text())
    journal = Journal(path)
    journal.fabric_name = "paper"
    [entry] = journal.entries()
    assert (entry.id, entry.time, entry.kind, entry.details) == (7, 1798200000.5, "rewire", {"stages": 2})
    assert [str(circuit) for circuit in journal.intent(load_fabric("paper")).circuits] == ["s1:1-s2:1"]


@pytest.mark.parametrize("opener", [Journal, read_entries])
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("CREATE TABLE theirs (x)", "other program's"),
        (f"CREATE TABLE entries (x); PRAGMA application_id = {0x4D504C4E}; PRAGMA user_version = 4", "upgrade"),
    ],
)
def test_another_database_is_refused_and_left_as_it_was(tmp_path, opener, script, reason):
    with closing(sqlite3.connect(path := tmp_path / "other.sqlite")) as db:
        db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(InputError, match=reason):
        opener(path)
    assert path.read_bytes() == before


def test_an_intent_comes_back_and_an_old_unfinished_rewire_gives_way_to_the_circuits_before_it(path, monkeypatch):
    paper, journal = load_fabric("paper"), Journal(path)
    settled, heading_for = frozenset(paper.circuits), frozenset(paper.circuits[:2])
    assert journal.intent(paper) == Intent()
    for intent in (Intent(False, settled), Intent(True, heading_for, unfinished=True)):
        journal.store(paper, intent)
        assert Journal(path).intent(paper) == intent
    assert journal.intent(load_fabric("optical:6x3")) == Intent()
    monkeypatch.setattr(module, "INTENT_LIFE_S", -1)
    assert journal.intent(paper) == Intent(True, settled)


def zeroed(page):
    return lambda data: data[: page * 4096] + bytes(4096) + data[(page + 1) * 4096 :]


@pytest.mark.parametrize(
    "damage",
    [*(lambda data, size=size: data[:size] for size in (7, 100, 4096, 30_000, -1000)), *map(zeroed, range(12))],
)
def test_a_damaged_journal_is_set_aside_intact_and_a_new_one_works(path, damage):
    with closing(Journal(path)) as journal:
        for number in range(12):
            journal.record("rewire", "x" * 500, added=["s1:1-s2:1"] * 100 * number)
    path.write_bytes(damaged := damage(path.read_bytes()))
    faults = []
    journal = Journal(path, faults.append)
    journal.record("pause", "kept")
    [aside] = path.parent.glob("journal.sqlite.damaged-*[0-9a-f]")
    assert aside.read_bytes() == damaged
    assert faults == [journal.notice] and aside.name in journal.notice
    assert [entry.summary for entry in journal.entries()] == ["kept"]


def test_a_file_that_never_was_a_database_is_refused_and_left_as_it_was(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    with pytest.raises(InputError, match="not a database"):
        Journal(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["my notes"]


def test_a_failed_write_is_reported_and_stops_nothing(path):
    faults = []
    journal = Journal(path, faults.append)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        journal.record("pause", "lost")
    journal.record("resume", "kept")
    assert faults == ["cannot write: database is locked", None]


def test_the_command_lists_and_exports_while_the_journal_is_open(path, tmp_path):
    journal, export = Journal(path), tmp_path / "out.csv"
    for kind, summary in [("rewire", "first"), ("rewire", '=HYPERLINK("x")'), ("hold", "third")]:
        journal.record(kind, summary, stages=2)
    assert command(path, "--last", 1).stdout.endswith(" hold: third\n")
    listed = json.loads(command(path, "--kind", "Rewire", "--json", "--csv", export).stdout)
    assert [entry["id"] for entry in listed["entries"]] == [1, 2]
    rows = list(csv.DictReader(export.read_text().splitlines()))
    assert (rows[1]["summary"], rows[1]["details"]) == ('\'=HYPERLINK("x")', '{"stages": 2}')
    again = command(path, "--csv", export)
    assert (again.returncode, "exists" in again.stderr, len(export.read_text().splitlines())) == (2, True, 3)


def test_reading_makes_no_journal(path):
    with pytest.raises(InputError, match="no journal"):
        read_entries(path)
    assert not path.parent.exists()
