"""A user's own Python file, named as `file.py:Name`: running it, and telling its errors by its own lines."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from hashlib import sha256
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from netmodel.errors import InputError
from netmodel.formats.documents import read_bytes

_MAX_CALLERS = 3


class PythonName(NamedTuple):
    path: Path
    name: str
    """What is wanted from the file. Empty if only the file is given."""

    @classmethod
    def parse(cls, text: str) -> "PythonName | None":
        found = re.fullmatch(r"(?is)(.+\.py)(?::+([^/]*))?", text.strip())
        return cls(Path(found[1]), found[2] or "") if found else None

    @property
    def label(self) -> str:
        """Without the folder, and so the same on every machine."""
        return self.path.name + f":{self.name}" * bool(self.name)

    def run(self) -> ModuleType:
        """The file as a module. It runs again only when its text has changed."""
        path = self.path.expanduser()
        source = read_bytes(path)
        with self.blamed(InputError):
            return _module(path.resolve(), source)

    @contextmanager
    def blamed(self, raised: type[Exception], place: object = None) -> Iterator[None]:
        """Around the file's code. Its errors become one line, and what it prints stays out of a command's JSON.

        `place` is named if the error came through none of the file's lines.
        """
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            if isinstance(error, raised) and not isinstance(error, InputError):
                raise  # One of its methods called another, and the fault is told already.
            raise raised(self._told(error, place or self.path)) from error

    def place(self, file: str, line: int | None) -> str:
        own = self.path.expanduser().resolve()
        if Path(file).parent != own.parent:
            return str(self.path)
        return f"{self.path if Path(file) == own else self.path.with_name(Path(file).name)}, line {line}"

    def _told(self, error: BaseException, otherwise: object) -> str:
        """The innermost line in the file or in one beside it, and the lines there that led to it."""
        own = self.path.expanduser().resolve()
        frames = [(f.filename, f.lineno, f.line) for f in traceback.extract_tb(error.__traceback__)]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename:
            frames.append((error.filename, error.lineno, error.text))
            cause = error.msg
        if not isinstance(error, InputError):
            cause = type(error).__name__ + f": {cause}" * bool(cause)
        cause = f"{' '.join(cause.split()):.240}"
        frames = [frame for frame in frames if Path(frame[0]).parent == own.parent]
        if not frames:
            return f"{otherwise}: {cause}"
        *callers, (file, line, text) = frames
        way = list(dict.fromkeys(f"{Path(file).name}:{line}" for file, line, _ in reversed(callers)))
        told = f"{self.place(file, line)}: {cause}" + (f" (in {text.strip()!r:.120})" if text else "")
        return told + f", reached from {', '.join(way[:_MAX_CALLERS])}" * bool(way)


@lru_cache(64)
def _module(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"{path.stem.replace('.', '_')}_{sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # For the files beside it. Last, so that a topo.py hides no package.
    exec(compile(decode_source(source), path, "exec"), vars(module))
    return module
