"""SimAI's text: a header with the layout, the number of rows, and a row for each layer of each microbatch."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from netmodel.errors import InputError, unknown
from netmodel.formats.tables.sheet import MAX_TITLE_ROWS
from netmodel.formats.workload_files.step import COLLECTIVES, MAX_AMOUNT, RecordedStep, Sent

FIELDS = 12

_TENSOR_KEY = "model_parallel_npu_group"
_SIZES = {_TENSOR_KEY: "tp", "ep": "ep", "expert_parallel_npu_group": "ep", "pp": "pp", "all_gpus": "all"}
_DATA_PARALLEL_KINDS = (["micro"], ["data"])
_LAST_ROWS = ("cross_entropy3", "optimizer4")
_ATTENTION_ROWS = ("attention_layer", "attention_row", "attention_norm")  # A layer has one of these.
_OPERATIONS = {name.replace("_", ""): [meaning] for name, meaning in COLLECTIVES.items()}
_OPERATIONS |= {"none": [], "allreducealltoall": [COLLECTIVES["all_reduce"], COLLECTIVES["all_to_all"]]}


def read_simai(path: Path, text: str) -> RecordedStep | None:
    """None if the text has no header of this format."""
    top = [(number, words) for number, _, words in islice(_lines(text), MAX_TITLE_ROWS)]
    headers = [number for number, words in top if _TENSOR_KEY in words]
    headers += [number for number, words in reversed(top) if words in _DATA_PARALLEL_KINDS]
    if not headers:
        return None
    step, rows, attentions = RecordedStep(), 0, 0
    settings: dict[str, float] = {}
    count: int | None = None
    for number, line, words in _lines(text):
        try:
            if number < headers[0]:
                continue
            if number == headers[0] or (count is None and words[0] == "pp_comm"):  # Once on a line of its own.
                settings |= _settings(words)
            elif count is None:
                if len(words) != 1:
                    raise InputError("expected the number of rows below the header")
                count = _positive("the number of rows", words[0])
            else:
                step.compute_s += _add_row(step.sent[0], words)
                rows += 1
                attentions += words[0] in _ATTENTION_ROWS
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error} (in {line.strip()!r:.120})") from None
    # A file that SimAI itself ships has a wrong count. Rows that reach the end of a step show that none was cut off.
    if rows != count and not (rows and words[0].startswith(_LAST_ROWS)):
        cause = f"announces {count:,} rows, but {rows:,} follow" if count else "nothing follows the header"
        raise InputError(f"{path}: {cause}")
    step.sizes = {"pp": 1} | {axis: int(settings[key]) for key, axis in _SIZES.items() if key in settings}
    microbatches, vpp = settings.get("ga", 1), int(settings.get("vpp", 1))
    step.sent[0]["pp", "pipeline"] = settings.get("pp_comm", 0) * microbatches
    # AICB writes the number of a stage's layers as vpp, whatever the schedule. Only fewer are virtual stages.
    step.vpp = 1 if 0 < attentions <= vpp * microbatches else vpp
    return step


def _lines(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that is not empty or a remark, with its number and its words in lower case."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        words = re.findall(r'[^\s,;:|"]+', line.partition("#")[0].lower())
        if words and not words[0].startswith("```"):
            yield number, line, words


def _settings(words: list[str]) -> dict[str, float]:
    return {
        key: _amount(key, value) if key == "pp_comm" else _positive(key, value)
        for key, value in zip(words, [*words[1:], ""], strict=True)
        if key in (*_SIZES, "ga", "vpp", "pp_comm")
    }


def _add_row(sent: Sent, words: list[str]) -> float:
    """Adds the row's bytes, and returns its seconds of computing."""
    if len(words) != FIELDS:
        raise InputError(
            f"{len(words)} fields, where a row has {FIELDS}: a name, -1, three times a compute time, a collective "
            "and its bytes, and one more time"
        )
    nanoseconds = 0.0
    # The forward pass and the input's gradient are exchanged within tp, and the weights' gradient within dp.
    for start, usual_axis in ((2, "tp"), (5, "tp"), (8, "dp")):
        time, collective, size = words[start : start + 3]
        if (words[0], start) == ("grad_norm", 2):  # The optimizer's gathering of weights, which AICB once put here.
            usual_axis = "dp"
        name, _, suffix = collective.partition("_")
        axis = {"": usual_axis, "ep": "ep", "dp_ep": "ep_dp"}.get(suffix)
        if name not in _OPERATIONS or axis is None:
            raise InputError(
                f"{unknown('collective', collective.upper()[:40], map(str.upper, _OPERATIONS))}, "
                "perhaps with _EP or _DP_EP"
            )
        nanoseconds += _amount("the compute time", time)
        amount = _amount("the size", size)
        for kind, share in _OPERATIONS[name]:
            sent[axis, kind] += share * amount
    return nanoseconds / 1e9


def _amount(name: str, word: str) -> float:
    if "." in word and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", word):
        raise InputError(f"{name} {word!r} could have a separator of thousands; drop it, or add a final 0")
    try:
        if 0 <= (value := float(word)) <= MAX_AMOUNT:
            return value
    except ValueError:
        pass
    raise InputError(f"{name} {word!r:.40} is not a number from 0 to {MAX_AMOUNT:g}")


def _positive(name: str, word: str) -> int:
    if not (value := _amount(name, word)).is_integer() or value < 1:
        raise InputError(f"{name} {word!r:.40} is not a whole number of 1 or more")
    return int(value)
