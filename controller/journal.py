"""The journal: decisions in SQLite, and what a restart must not forget: the core's `Intent`."""

import json
import logging
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from netmodel.control.actions import Intent
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.jobs.job import AnnouncedJob

log = logging.getLogger(__name__)

FORMAT = 3
MAX_ENTRIES = 20_000
MAX_DETAILS_BYTES = 16_384
INTENT_LIFE_S = 3600.0
"""An unfinished rewire that is older than this was meant for traffic that has gone."""

KINDS = {
    "reroute": "Heavy flows were moved",
    "rewire": "The circuits were changed, for speed or on request",
    "outcome": "What the traffic did after a rewire, beside the prediction",
    "rollback": "A rewire was undone because traffic got slower",
    "hold": "Contention remains, but no rewire pays or is possible now",
    "refusal": "A plan did not pass the controller's check",
    "advice": "What would have been done, in advise-only mode",
    "failure": "A change of circuits stopped part-way",
    "repair": "The circuits were changed to restore the desired ones",
    "adopt": "Someone else's sound circuits became the desired ones",
    "job": "A job was announced or withdrawn, or its traffic stopped or began to agree with its announcement",
    "link": "A link failed, or works again",
    "host": "A host that the fabric does not list was learned, or has moved",
    "pause": "Automation was paused",
    "resume": "Automation was resumed",
}

_JOBS = TypeAdapter(tuple[AnnouncedJob, ...])
_APPLICATION_ID = 0x4D504C4E
_MAGIC = b"SQLite format 3\0"
_FORMAT_1 = f"""
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, fabric TEXT, kind TEXT, summary TEXT, details TEXT
    );
    CREATE TABLE intents (fabric TEXT PRIMARY KEY, time REAL, circuits TEXT);
    PRAGMA application_id = {_APPLICATION_ID};
"""
_FORMAT_2 = """
    CREATE TABLE desired (fabric TEXT PRIMARY KEY, paused INTEGER, circuits TEXT, jobs TEXT, light_s TEXT, hosts TEXT);
"""
_FORMAT_3 = ""  # A job's transfers are between NICs, which a reader of format 2 would take for hosts.
_UPGRADES = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
"""What leads to each format from the one before. `intents` has the circuits of a rewire that is under way."""


def default_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "mirrorplane/journal.sqlite"


@dataclass(frozen=True)
class JournalEntry:
    id: int
    time: float
    """Seconds since the epoch."""
    fabric: str
    kind: str
    summary: str
    details: dict[str, Any]

    @property
    def run(self) -> float | None:
        """When the run that it belongs to began. Older releases did not say."""
        return self.details.get("run")


def read_entries(path: Path) -> list[JournalEntry]:
    """All the entries of an existing journal, oldest first. A controller may be writing it."""
    if not path.is_file():
        raise InputError(f"there is no journal at {path}")
    try:
        with _read_only(path) as db:
            _check(db, path)
            return _entries(db.execute("SELECT * FROM entries ORDER BY id"))
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read as a journal: {error}") from None


def _read_only(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))


def _damage(path: Path) -> str | None:
    """What is broken in an existing journal, found without writing to it. Someone else's file is refused."""
    with path.open("rb") as file:
        head = file.read(len(_MAGIC))
    if not _MAGIC.startswith(head) and any(head):
        raise InputError(f"{path} is not a database, and so not a journal")
    if not head:
        return "it is empty" if Path(f"{path}-wal").exists() else None
    try:
        with _read_only(path) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                return None if path.stat().st_size >= 512 else "it is cut short"
            _check(db, path)
            [(verdict,)] = db.execute("PRAGMA quick_check(1)")
            _entries(db.execute("SELECT * FROM entries"))
            return None if verdict == "ok" else verdict.splitlines()[-1]
    except (sqlite3.OperationalError, InputError):  # Locked or forbidden, which is no damage.
        raise
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        return str(error)


def _set_aside(path: Path) -> Path:
    """Rename the file, and its write-ahead log with it."""
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return aside


def _check(db: sqlite3.Connection, path: Path) -> None:
    [(application,)], [(version,)] = db.execute("PRAGMA application_id"), db.execute("PRAGMA user_version")
    if application != _APPLICATION_ID:
        raise InputError(f"{path} is some other program's database, not a journal")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade Mirrorplane")


def _entries(rows: Iterable[Any]) -> list[JournalEntry]:
    return [JournalEntry(n, at, fabric, kind, summary, json.loads(text)) for n, at, fabric, kind, summary, text in rows]


class Journal:
    """A full disk does not stop the controller: `trouble` is told of a failed write, and of the end of it."""

    def __init__(self, path: Path, trouble: Callable[[str | None], None] = lambda fault: None) -> None:
        self.fabric_name = ""
        """Whose entries are written and listed. The file may also hold those of runs on other fabrics."""
        self.notice: str | None = None
        """Set if a damaged file was found, and set aside."""
        self._trouble = trouble
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and (damage := _damage(path)):
                self.notice = (
                    f"{path.name} was damaged ({damage}), and is set aside as {_set_aside(path).name}; "
                    "a new one was begun, with no pause, no desired circuits and no jobs"
                )
            self._db = sqlite3.connect(path, timeout=0.5, check_same_thread=False)
            [(version,)] = self._rows("PRAGMA user_version")
            if upgrades := "".join(_UPGRADES[version:]):
                self._db.executescript(
                    f"PRAGMA journal_mode = WAL; BEGIN; {upgrades} PRAGMA user_version = {FORMAT}; COMMIT;"
                )
            self._db.execute("PRAGMA synchronous = NORMAL")
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{path}: cannot be opened as a journal: {error}") from None

    def record(self, kind: str, summary: str, **details: Any) -> None:
        """Write an entry, and the one log line that goes with it."""
        log.info("%s: %s", kind, summary)
        text = json.dumps(details)
        if len(text) > MAX_DETAILS_BYTES:
            text = json.dumps({k: v for k, v in details.items() if len(str(v)) < 500} | {"truncated": True})
        row = time.time(), self.fabric_name, kind, summary[:2000], text
        self._write(
            ("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row),
            ("DELETE FROM entries WHERE id <= last_insert_rowid() - ?", (MAX_ENTRIES,)),
        )

    def entries(self, after: int = 0, limit: int = MAX_ENTRIES) -> list[JournalEntry]:
        """The newest `limit` entries whose id is above `after`, oldest first."""
        query = "SELECT * FROM entries WHERE id > ? AND fabric = ? ORDER BY id DESC LIMIT ?"
        try:
            return _entries(reversed(self._rows(query, after, self.fabric_name, limit)))
        except (sqlite3.Error, ValueError, TypeError) as error:
            self._trouble(f"cannot read: {error}; a restart sets a damaged file aside")
            return []

    def store(self, fabric: Fabric, intent: Intent) -> None:
        circuits = None if intent.circuits is None else json.dumps(sorted(intent.circuits))
        jobs = _JOBS.dump_json(intent.jobs).decode()
        values = intent.paused, jobs, json.dumps(intent.light_s), json.dumps(intent.hosts), fabric.name
        statements: list[tuple[str, tuple[object, ...]]] = [
            ("DELETE FROM intents WHERE fabric = ?", (fabric.name,)),
            ("INSERT OR IGNORE INTO desired (fabric) VALUES (?)", (fabric.name,)),
            ("UPDATE desired SET paused = ?, jobs = ?, light_s = ?, hosts = ? WHERE fabric = ?", values),
        ]
        if intent.unfinished:
            statements.append(("INSERT INTO intents VALUES (?, ?, ?)", (fabric.name, time.time(), circuits)))
        else:
            statements.append(("UPDATE desired SET circuits = ? WHERE fabric = ?", (circuits, fabric.name)))
        self._write(*statements)

    def intent(self, fabric: Fabric) -> Intent:
        """What was stored for this fabric. Circuits and jobs on ports or hosts that it no longer has are left out."""
        rows = self._rows("SELECT paused, circuits, jobs, light_s, hosts FROM desired WHERE fabric = ?", fabric.name)
        paused, settled, stored, light_s, learned = rows[0] if rows else [None] * 5
        hosts = tuple((ip, Port(*port)) for ip, port in json.loads(learned or "[]"))
        known = {*fabric.host, *dict(hosts)}
        jobs = tuple(job for job in _JOBS.validate_json(stored or "[]") if known >= set(job.nics))
        intent = Intent(bool(paused), jobs=jobs, light_s=tuple(json.loads(light_s or "[]")), hosts=hosts)
        query = "SELECT circuits FROM intents WHERE fabric = ? AND time > ?"
        under_way = [(text, True) for (text,) in self._rows(query, fabric.name, time.time() - INTENT_LIFE_S)]
        on = {uplink.port: uplink.ocs for uplink in fabric.uplinks}
        for text, unfinished in (*under_way, (settled, False)):
            circuits = frozenset(Circuit(Port(*a), Port(*b)) for a, b in json.loads(text or "[]"))
            if text and all(a in on and on[a] == on.get(b) for a, b in circuits):
                return replace(intent, circuits=circuits, unfinished=unfinished)
        return intent

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def _write(self, *statements: tuple[str, tuple[object, ...]]) -> None:
        try:
            with self._lock, self._db:
                for statement, values in statements:
                    self._db.execute(statement, values)
        except sqlite3.Error as error:
            self._trouble(f"cannot write: {error}")
        else:
            self._trouble(self.notice)
