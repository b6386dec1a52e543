"""Reading the YAML files that users write: fabrics, settings and scenarios."""

import re
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, model_validator

from netmodel.errors import MAX_FAULTS, InputError, explain

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000

# What comes along from a web page: a Markdown fence, and no-break spaces where YAML needs plain ones.
_PASTED = re.compile(r"^```.*|^[ \xa0]+|(?<=[:,-])\xa0+", re.MULTILINE)

_SECRET = re.compile(r"(?im)^\W*(token|\w*password)\s*:")

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[int | str, ...]


class Strict(BaseModel):
    """A value read from outside: frozen, finite, and with no key that we do not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def _takes_truth(annotation: Any) -> bool:
    return annotation in (bool, Any) or any(map(_takes_truth, get_args(annotation)))


def _has_truth(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, bool)
    kinds = set(map(type, value))
    return bool in kinds or (not kinds.isdisjoint((list, tuple)) and any(map(_has_truth, value)))


def _fail_fast(schema: Any) -> None:
    """pydantic would go on, and make an error of each of a million wrong items."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "tuple", "dict"):
        schema["fail_fast"] = True
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _fail_fast(part)


class Checked(Strict):
    """One that a request's body may hold. It is refused at its first fault, and true is not taken for 1."""

    @model_validator(mode="before")
    @classmethod
    def _screened(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, field in cls.model_fields.items():
            if not _takes_truth(field.annotation) and _has_truth(given.get(key)):
                raise DocumentError((key,), f"{key} takes no true or false")
        unknown = list(islice((key for key in given if key not in cls.model_fields), MAX_FAULTS))
        return {key: given[key] for key in (*cls.model_fields, *unknown) if key in given}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema = handler(source)
        _fail_fast(schema)
        return schema


class DocumentError(InputError):
    """Raised by a whole file's validator to say which part of the file is wrong."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def words(value: Any) -> Any:
    """A list may be written as text, with commas or spaces between its items."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def check_format(newest: int) -> AfterValidator:
    """The check of a stored format's version."""

    def check(version: int) -> int:
        if not 1 <= version <= newest:
            raise InputError(f"this release reads formats up to {newest}, not {version}; upgrade Mirrorplane")
        return version

    return AfterValidator(check)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_document(path: Path, model: type[Model], secret: bool = False) -> Model:
    """The file as that model. Keys may be in any letter case.

    A fault is reported with its line, and with that line's text unless the file may hold a `secret`.
    """
    text = _PASTED.sub(lambda found: " " * len(found[0]), re.sub(r"\r\n?", "\n", read_text(path)))
    secret = secret or _SECRET.search(text) is not None

    def fault(line: int | None, cause: object) -> InputError:
        if line is None:
            return InputError(f"{path}: {cause}")
        written = "".join(text.split("\n")[line - 1 : line]).strip()
        if secret:
            key = re.match(r"([A-Za-z_]+)\s*[:=]", written)
            unnamed = key and key[1].lower() in model.model_fields and key[1].lower() not in str(cause)
            return InputError(f"{path}, line {line}: " + (f"{key[1]}: " if key and unnamed else "") + str(cause))
        return InputError(f"{path}, line {line}: {cause}" + (f" (in {written!r:.120})" if written else ""))

    try:
        schema = model.model_json_schema()
        _check_size(text, {key: part["maxItems"] for key, part in schema["properties"].items() if "maxItems" in part})
        root = yaml.compose(text, yaml.CSafeLoader)
        return model.model_validate({} if root is None else _plain(root, _fields(schema)))
    except yaml.MarkedYAMLError as error:
        raise fault(*_syntax_fault(error, text)) from None
    except yaml.YAMLError as error:
        raise fault(None, f"not valid YAML: {str(error).splitlines()[0]}") from None
    except InputError as error:
        raise fault(None, error) from None
    except ValidationError as error:
        first = error.errors()[0]
        line = _line_of(root, getattr(first.get("ctx", {}).get("error"), "location", first["loc"]))
        raise fault(line, "the file is empty" if root is None else explain(error, secret)) from None


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> tuple[int | None, str]:
    if not (mark := error.problem_mark):
        return None, f"not valid YAML: {error.problem}"
    cause = f"not valid YAML: {error.problem}"
    if re.match(r" *\t", "".join(text.split("\n")[mark.line : mark.line + 1])):
        cause = "YAML is indented with spaces, not tabs"
    elif error.context_mark and error.context_mark.line != mark.line:
        cause += f", {error.context} that begins on line {error.context_mark.line + 1}"
    return mark.line + 1, cause


def _check_size(text: str, longest: dict[str, int]) -> None:
    """Refuse deep nesting, and aliases that multiply a small file into a huge one, before building anything.

    `longest` has the most entries of the lists at the top of the file, so that a longer one is not read to its end.
    """
    key, entries = "", 0
    values, sizes = 0, dict[str, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if len(opened) == 1 and isinstance(event, yaml.ScalarEvent):
            key, entries = event.value.lower(), 0
        elif len(opened) == 2 and key in longest and isinstance(event, yaml.NodeEvent):
            entries += 1
            if entries > longest[key]:
                raise InputError(f"{key}: past the limit of {longest[key]:,} entries")
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError("an alias is inside its own anchor")
            values += sizes.get(event.anchor or "", 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = values - before
        values += 1
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            raise InputError(f"past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values")


def _fields(schema: dict[str, Any]) -> dict[str, bool]:
    """Each field's name, and whether the keys under it are names that users choose."""
    fields = (
        field for part in (schema, *schema.get("$defs", {}).values()) for field in part.get("properties", {}).items()
    )
    return {name: "additionalProperties" in field for name, field in fields}


def _plain(node: yaml.Node, fields: dict[str, bool], own_names: bool = False) -> Any:
    """Scalars stay text for the model to convert, since YAML would read `no` as false and `010` as 8."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, fields) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    known = {} if own_names else fields
    for key, value in node.value:
        name = str(key.value)
        name = name.lower() if name.lower() in known else name
        if name in own:
            raise yaml.MarkedYAMLError(problem=f"the key {name!r} is given twice", problem_mark=key.start_mark)
        if name == "<<" and isinstance(value, yaml.MappingNode):
            merged |= _plain(value, fields, own_names)
        else:
            own[name] = _plain(value, fields, known.get(name, False))
    return {name: value for name, value in (merged | own).items() if value is not None or name not in known}


def _line_of(node: yaml.Node | None, location: Location) -> int | None:
    if node is None or not location:
        return None
    line = node.start_mark.line
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if str(key.value).lower() == str(step).lower():
                    node, line = value, key.start_mark.line
    return line + 1
