"""The journal: decisions and rewires in SQLite, and the rewire in progress, so that a restart can finish it."""

import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric, Port

log = logging.getLogger(__name__)

FORMAT = 1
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
    "pause": "Automation was paused",
    "resume": "Automation was resumed",
}

_APPLICATION_ID = 0x4D504C4E
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, fabric TEXT, kind TEXT, summary TEXT, details TEXT
    );
    CREATE TABLE intents (fabric TEXT PRIMARY KEY, time REAL, circuits TEXT);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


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


def read_entries(path: Path) -> list[JournalEntry]:
    """All the entries of an existing journal, oldest first. A controller may be writing it."""
    if not path.is_file():
        raise InputError(f"there is no journal at {path}")
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            _check(db, path)
            return _entries(db.execute("SELECT * FROM entries ORDER BY id"))
    except sqlite3.Error as error:
        raise InputError(f"{path}: cannot be read as a journal: {error}") from None


def _check(db: sqlite3.Connection, path: Path) -> None:
    [(application,)], [(version,)] = db.execute("PRAGMA application_id"), db.execute("PRAGMA user_version")
    if application != _APPLICATION_ID:
        raise InputError(f"{path} is some other program's database, not a journal")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade Mirrorplane")


def _entries(rows: Iterable[Any]) -> list[JournalEntry]:
    return [JournalEntry(n, at, fabric, kind, summary, json.loads(text)) for n, at, fabric, kind, summary, text in rows]


class Journal:
    """A full disk does not stop the controller: `trouble` is told of a failed write, and None after a good one."""

    def __init__(self, path: Path, trouble: Callable[[str | None], None] = lambda fault: None) -> None:
        self.fabric_name = ""
        """Whose entries are written and listed. The file may also hold those of runs on other fabrics."""
        self._trouble = trouble
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0.5, check_same_thread=False)
            if not self._rows("SELECT 1 FROM sqlite_master"):
                self._db.executescript(_SCHEMA)
            self._db.execute("PRAGMA synchronous = NORMAL")
            _check(self._db, path)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{path}: cannot be opened as a journal: {error}") from None

    def record(self, kind: str, summary: str, **details: Any) -> None:
        """Write an entry, and the one log line that goes with it."""
        log.info("%s: %s", kind, summary)
        text = json.dumps(details)
        if len(text) > MAX_DETAILS_BYTES:
            text = json.dumps({k: v for k, v in details.items() if isinstance(v, int | float)} | {"truncated": True})
        row = time.time(), self.fabric_name, kind, summary[:2000], text
        self._write(
            ("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row),
            ("DELETE FROM entries WHERE id <= last_insert_rowid() - ?", (MAX_ENTRIES,)),
        )

    def entries(self, after: int = 0, limit: int = MAX_ENTRIES) -> list[JournalEntry]:
        """The newest `limit` entries whose id is above `after`, oldest first."""
        query = "SELECT * FROM entries WHERE id > ? AND fabric = ? ORDER BY id DESC LIMIT ?"
        return _entries(reversed(self._rows(query, after, self.fabric_name, limit)))

    def intend(self, fabric: Fabric, circuits: Iterable[Circuit] | None) -> None:
        """Note the circuits that a rewire is heading for, or with None that it is over."""
        if circuits is None:
            self._write(("DELETE FROM intents WHERE fabric = ?", (fabric.name,)))
        else:
            self._write(
                ("REPLACE INTO intents VALUES (?, ?, ?)", (fabric.name, time.time(), json.dumps(sorted(circuits))))
            )

    def intent(self, fabric: Fabric) -> frozenset[Circuit] | None:
        query = "SELECT circuits FROM intents WHERE fabric = ? AND time > ?"
        for (text,) in self._rows(query, fabric.name, time.time() - INTENT_LIFE_S):
            circuits = frozenset(Circuit(Port(*a), Port(*b)) for a, b in json.loads(text))
            if all(end in fabric.uplink for circuit in circuits for end in circuit):
                return circuits
        return None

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
            self._trouble(None)
