"""A planner or router in a user's own file, named as `file.py:Class`."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from netmodel.errors import InputError, UserCodeError, explain, unknown
from netmodel.fabric.model import Pair, Port
from netmodel.formats.python_file import PythonName
from netmodel.planning.planner import Planner
from netmodel.routing.router import Router

Model = TypeVar("Model", Planner, Router)

_Tables = dict[str, dict[str, dict[int, Annotated[float, Field(ge=0, le=1.001)]]]]
_ANSWERS: dict[type, dict[str, tuple[TypeAdapter[Any], str]]] = {
    Planner: {"plan": (TypeAdapter(list[Pair]), "pairs of switch names"), "warm_up": (TypeAdapter(Any), "nothing")},
    Router: {
        "tables": (TypeAdapter(_Tables), "{host: {switch: {port number: share}}}"),
        "path": (TypeAdapter(tuple[Port, ...]), "the ports of a path"),
    },
}


def find_class(file: PythonName, *bases: type) -> type:
    """The class that is named or, if none is, the file's only subclass of these."""
    members, kind = vars(file.run()), " or ".join(base.__name__ for base in bases)
    fitting = {name: c for name, c in members.items() if isinstance(c, type) and issubclass(c, bases)}
    own = [name for name, c in fitting.items() if c.__module__ == members["__name__"]]
    name = file.name or (own[0] if len(own) == 1 else "")
    if name in fitting:
        return fitting[name]
    if name in members or not own:
        what = f"{name} is not a" if name in members else "there is no"
        raise InputError(f"{file.path}: {what} subclass of mirrorplane's {kind}")
    if not name:
        raise InputError(f"{file.path}: name one of {', '.join(own)}, as in {file.path}:{own[0]}")
    raise InputError(f"{file.path}: {unknown(kind.lower(), name, own)}")


def load_model(file: PythonName, base: type[Model]) -> Model:
    """An instance whose faults are told by the user's file and line."""
    found = find_class(file, base)
    with file.blamed(InputError):
        model = found()
    for method, (answer, shape) in _ANSWERS[base].items():
        vars(model)[method] = _guarded(file, getattr(model, method), answer, shape)
    return model


def _guarded(file: PythonName, method: Callable[..., Any], answer: TypeAdapter[Any], shape: str) -> Callable[..., Any]:
    code = getattr(inspect.unwrap(method), "__code__", None)
    place = file.place(code.co_filename, code.co_firstlineno) if code else file.path

    @wraps(method)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        with file.blamed(UserCodeError, place):
            given = method(*arguments, **keywords)
            given = list(given) if isinstance(given, Iterator) else given
        try:
            return answer.validate_python(given)
        except ValidationError as error:
            raise UserCodeError(f"{place}: {guarded.__name__} must return {shape}; {explain(error):.200}") from None

    return guarded
