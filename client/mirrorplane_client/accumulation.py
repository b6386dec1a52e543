"""Whether a pass through the training loop only accumulated gradients, so that its step is not over."""

from __future__ import annotations

import contextlib
import gc
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

import torch

# Each is false while gradients are held back: under `no_sync`, or after `set_requires_gradient_sync(False)`.
_WRAPPERS = {"DistributedDataParallel": "require_backward_grad_sync", "FullyShardedDataParallel": "_sync_gradients"}
_SHARDS = {"FSDPParamGroup": "reduce_grads"}

_synchronized: dict[int, bool] = {}
"""For each wrapper, by its id: whether the last forward pass that wanted gradients was to reduce them."""


class Accumulation:
    """The caller names no model, so torch's wrappers are looked for among all objects, once."""

    def __init__(self) -> None:
        self._found: list[tuple[weakref.ref[Any], str]] = []
        flags: dict[int, str] = {}  # By the id of each class, since not all can be hashed.
        for each in gc.get_objects():
            kind = type(each)
            if id(kind) not in flags:
                flags[id(kind)] = _flag_of(kind)
            if flags[id(kind)]:
                self._found.append((weakref.ref(each), flags[id(kind)]))
        self.under_way = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        found = [(ref(), flag) for ref, flag in self._found if ref() is not None]
        wrappers = [each for each, _ in found if isinstance(each, torch.nn.Module)]
        with contextlib.ExitStack() as hooks:
            for wrapper in wrappers:
                hooks.enter_context(wrapper.register_forward_pre_hook(_note_forward))
                _synchronized[id(wrapper)] = True
            yield
        flags = [_synchronized[id(wrapper)] for wrapper in wrappers]
        flags += [getattr(each, flag, True) for each, flag in found if flag in _SHARDS.values()]
        self.under_way = not all(flags)


def _flag_of(kind: type) -> str:
    known = {**_WRAPPERS, **_SHARDS}
    return next((known[base.__name__] for base in inspect.getmro(kind) if base.__name__ in known), "")


def _note_forward(wrapper: Any, _: object) -> None:
    """It holds no state, so that a model can be pickled with it."""
    if torch.is_grad_enabled():
        _synchronized[id(wrapper)] = all(vars(wrapper).get(flag, True) for flag in _WRAPPERS.values())
