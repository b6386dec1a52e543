"""Trained weights on disk: safetensors, with a JSON record of what they are and how they were made."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import Field, ValidationError

from netmodel.errors import InputError, explain
from netmodel.formats.documents import Strict

FORMAT = 1
_KEY = "mirrorplane"


class Provenance(Strict):
    kind: str
    """Which model the tensors belong to, such as `radrl`."""
    command: str
    """The command that makes these weights again."""
    seed: int
    settings: dict[str, Any] = Field(default_factory=dict)
    """What is needed to build the model, and to carry on training it."""
    results: dict[str, Any] = Field(default_factory=dict)
    """What was measured when training ended."""
    format: int = FORMAT


class _Version(Strict, extra="ignore"):
    format: int


def save_weights(path: Path, tensors: Mapping[str, torch.Tensor], record: Provenance) -> None:
    """Write the file whole or not at all, so that an interrupted run leaves the previous one."""
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    data = safetensors.torch.save(own, {_KEY: record.model_dump_json()})
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def load_weights(path: Path | str, *kinds: str) -> tuple[dict[str, torch.Tensor], Provenance]:
    """The file's tensors and record. If `kinds` are given, it must be of one of them."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = _record(path, (file.metadata() or {}).get(_KEY))
            if kinds and record.kind not in kinds:
                raise InputError(f"{path}: holds {record.kind} weights, not {' or '.join(kinds)}")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable safetensors file ({error})") from None
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"{path}: {name} holds values that are not finite")
    return tensors, record


def restore(model: torch.nn.Module, tensors: Mapping[str, torch.Tensor], path: Path | str) -> None:
    """Put a file's tensors into the model that they were saved from."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"{path}: does not fit the model: {' '.join(str(error).split()):.300}") from None


def _record(path: Path | str, text: str | None) -> Provenance:
    if text is None:
        raise InputError(f"{path}: has no Mirrorplane record; make weights with `mirrorplane train`")
    try:
        version = _Version.model_validate_json(text).format
        if version > FORMAT:
            raise InputError(f"{path}: format {version} is newer than {FORMAT}; upgrade Mirrorplane to read it")
        return Provenance.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{path}: its record is damaged: {explain(error)}") from None
