"""A trace's JSON, one event at a time, so that the file is never held in memory."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from netmodel.errors import InputError

MAX_TRACE_BYTES = 4 * 2**30
"""Of one rank's trace, unpacked."""

MAX_EVENT_BYTES = 8 * 2**20
"""Also of all that comes before the first event."""

_CHUNK = 2**16
_MAX_DEPTH, _LONGEST_NUMBER = 1000, 400
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")
_NO_TRACE = "not a trace of torch.profiler, which is JSON with a list named traceEvents"
_CUT_SHORT = "the trace is cut short; the job may have ended while it was being written"


class TraceStream:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.header: dict[str, Any] = {}
        """`distributedInfo` and `deviceProperties`, once all events have been read."""

    def __iter__(self) -> Iterator[Any]:
        try:
            self._check_ends()
            yield from self._events()
        except EOFError:
            raise InputError(_CUT_SHORT) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"it cannot be unpacked with gzip: {error}") from None
        except OSError as error:
            raise InputError(error.strerror) from None
        except ijson.JSONError as error:
            cause = str(error).splitlines()[0]
            raise InputError(_CUT_SHORT if "premature EOF" in cause else f"not valid JSON: {cause:.120}") from None

    def _chunks(self) -> Iterator[str]:
        opener = gzip.open if self._path.suffix.lower() == ".gz" else open
        with opener(self._path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def _check_ends(self) -> None:
        """Reading takes a tenth of the time of parsing, so these faults are looked for first."""
        size, last = 0, ""
        stored_bytes = self._path.stat().st_size
        for chunk in self._chunks():
            if not size and not chunk.lstrip().startswith("{"):
                raise InputError(f"{_NO_TRACE}; the file begins {chunk[:40]!r}")
            size += len(chunk)
            if max(size, stored_bytes) > MAX_TRACE_BYTES:
                raise InputError(f"past the limit of {MAX_TRACE_BYTES >> 30} GiB for a trace; profile fewer steps")
            last = chunk.rstrip()[-1:] or last
        if not size:
            raise InputError(f"{_NO_TRACE}; the file is empty")
        if last != "}":
            raise InputError(_CUT_SHORT)

    def _events(self) -> Iterator[Any]:
        events, info, devices = (ijson.sendable_list() for _ in range(3))
        event_parser = ijson.items_coro(events, "traceEvents.item")
        info_parser = ijson.items_coro(info, "distributedInfo")
        device_parser = ijson.items_coro(devices, "deviceProperties.item.id")
        count = since_event = depth = 0
        tail = b""
        for chunk in self._chunks():
            data = chunk.encode()
            depth = _checked_depth(data, depth if since_event else 0)
            _check_numbers(tail + data)
            tail = data[-_LONGEST_NUMBER:]
            event_parser.send(data)
            if not info:
                info_parser.send(data)
            if not count:
                device_parser.send(data)
            count += len(events)
            since_event = 0 if events else since_event + len(data)
            if since_event > MAX_EVENT_BYTES:
                raise InputError(f"an event is past the limit of {MAX_EVENT_BYTES >> 20} MiB" if count else _NO_TRACE)
            yield from events
            events.clear()
        event_parser.close()
        if not count:
            raise InputError(_NO_TRACE)
        self.header = {"distributedInfo": info[0] if info else {}, "deviceProperties": list(devices)}


def _checked_depth(data: bytes, depth: int) -> int:
    """The parser's memory grows with the square of the depth."""
    depths = depth + np.frombuffer(data.translate(_STEPS, _NO_BRACKETS), np.int8).cumsum()
    if depths.max(initial=0) > _MAX_DEPTH:
        raise InputError(f"past the limit of {_MAX_DEPTH:,} levels")
    return int(depths[-1]) if len(depths) else depth


def _check_numbers(data: bytes) -> None:
    """The parser crashes on a whole number that is too long for Python."""
    if b"0" * _LONGEST_NUMBER in data.translate(_DIGITS_ALIKE):
        raise InputError(f"a number is past the limit of {_LONGEST_NUMBER} digits")
