"""The syntax of SCPI: messages, headers, parameters and channel lists, and the standard's error codes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

MAX_MESSAGE_BYTES = 65536
MAX_COMMANDS = 1024
MAX_CHANNELS = 8192

ERROR_TEXTS = {
    0: "No error",
    -101: "Invalid character",
    -102: "Syntax error",
    -104: "Data type error",
    -108: "Parameter not allowed",
    -109: "Missing parameter",
    -113: "Undefined header",
    -171: "Invalid expression",
    -220: "Parameter error",
    -221: "Settings conflict",
    -222: "Data out of range",
    -223: "Too much data",
    -224: "Illegal parameter value",
    -240: "Hardware error",
    -350: "Queue overflow",
    -363: "Input buffer overrun",
    -410: "Query INTERRUPTED",
}

_UNIT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^;])+""")  # A semicolon inside quotes is not a separator.
_HEADER = re.compile(r"(\*[A-Z]+|:?[A-Z]\w*(?::[A-Z]\w*)*)(\??)(?:\s+|$)", re.IGNORECASE)
_PARAMETER = re.compile(r"""\s*(\([^()]*\)|"[^"]*"|'[^']*'|[^\s,()"']+)\s*(,|$)""")
_CHANNEL = re.compile(r"\s*(\d+)\s*(?::\s*(\d+)\s*)?")
_DEEPEST_HEADER = 8


class ScpiError(Exception):
    """Why a command was not carried out. It goes to the error queue."""

    def __init__(self, code: int) -> None:
        super().__init__(ERROR_TEXTS[code])
        self.code = code


@dataclass(frozen=True)
class Command:
    header: str  # From the root, in capitals, with its question mark: `OXC:SWIT:SIZE?`.
    parameters: tuple[str, ...] = ()


class Framer:
    """Cuts a stream into messages at CR, LF or both, in bounded memory."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[bytes]:
        """The messages that are now complete. An oversized one is truncated, but `parse` still rejects it."""
        *messages, rest = re.split(rb"[\r\n]", data)
        if messages:
            messages[0], self._partial = self._partial + messages[0], b""
        self._partial = (self._partial + rest)[: MAX_MESSAGE_BYTES + 1]
        return [message for message in messages if message]


def parse(message: bytes) -> Iterator[Command | ScpiError]:
    """The commands of a message, in order. A malformed one yields its error, and parsing continues."""
    if len(message) > MAX_MESSAGE_BYTES:
        yield ScpiError(-363)
        return
    units = [unit for found in _UNIT.findall(message.decode("latin-1")) if (unit := found.strip(" \t"))]
    if len(units) > MAX_COMMANDS:
        yield ScpiError(-223)
        return
    path: list[str] = []
    for unit in units:
        try:
            if re.search(r"[^\t -~]", unit):
                raise ScpiError(-101)
            if not (found := _HEADER.match(unit)):
                raise ScpiError(-102)
            header = found[1].upper()
            if not header.startswith("*"):
                words = header[1:].split(":") if header.startswith(":") else path + header.split(":")
                header, path = ":".join(words), words[:-1][:_DEEPEST_HEADER]
            yield Command(header + found[2], _parameters(unit[found.end() :]))
        except ScpiError as error:
            yield error


def _parameters(text: str) -> tuple[str, ...]:
    parameters, at, more = [], 0, bool(text)
    while more:
        if not (found := _PARAMETER.match(text, at)):
            raise ScpiError(-171 if text.count("(") != text.count(")") else -102)
        parameters.append(found[1])
        at, more = found.end(), bool(found[2])
    return tuple(parameters)


def spellings(pattern: str) -> list[str]:
    """Every way to write a header or word such as `SYSTem:ERRor?`: each part is short or long."""
    forms = ({word.upper(), re.sub("[a-z]", "", word)} for word in pattern.split(":"))
    return [":".join(words) for words in product(*forms)]


def number(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d+", text):
        raise ScpiError(-104)
    if len(text) > 12:
        raise ScpiError(-222)
    return int(text)


def channels(text: str, ranges: bool = True) -> list[int]:
    """The ports of a list such as `(@1,4:6)`. A range includes both ends, and may count down."""
    if not text.startswith("("):
        raise ScpiError(-104)
    body = text[1:-1].strip()
    if not body.startswith("@"):
        raise ScpiError(-171)
    ports: list[int] = []
    for item in body[1:].split(",") if body != "@" else ():
        if not (found := _CHANNEL.fullmatch(item)) or (found[2] and not ranges):
            raise ScpiError(-171)
        first, last = number(found[1]), number(found[2] or found[1])
        if len(ports) + abs(last - first) >= MAX_CHANNELS:
            raise ScpiError(-223)
        step = 1 if first <= last else -1
        ports += range(first, last + step, step)
    return ports


def channel_list(ports: Iterable[int]) -> str:
    """A channel list with no ranges or spaces, since some drivers cannot parse those."""
    return f"(@{','.join(map(str, ports))})"
