"""Routers and planners by name: ours, those that other packages add by entry point, and those in files."""

from importlib.metadata import EntryPoint, entry_points

from agents.user_models import find_class, load_model
from netmodel.errors import unknown
from netmodel.formats.python_file import PythonName
from netmodel.planning.planner import Planner
from netmodel.routing.router import Router

_ROUTERS = {
    "ksp": "netmodel.routing.shortest:Ksp",
    "ecmp": "netmodel.routing.shortest:Ecmp",
    "lcp": "agents.routers.exact:Lcp",
    "minmax": "agents.routers.exact:MinMax",
    "wcmp": "agents.routers.exact:Wcmp",
    "mistill-lcp": "agents.routers.mistill.router:MistillLcp",
    "mistill-minmax": "agents.routers.mistill.router:MistillMinMax",
    "mistill-wcmp": "agents.routers.mistill.router:MistillWcmp",
}
_PLANNERS = {
    "static": "agents.planners.baselines.static:Static",
    "matching": "agents.planners.baselines.matching:Matching",
    "search": "agents.planners.baselines.search:Search",
    "milp": "agents.planners.baselines.milp:Milp",
    "drl": "agents.planners.radrl.planner:Drl",
    "radrl": "agents.planners.radrl.planner:RaDrl",
}


def _entries(group: str, ours: dict[str, str]) -> dict[str, EntryPoint]:
    entries = {name: EntryPoint(name, value, group) for name, value in ours.items()}
    return entries | {entry.name: entry for entry in entry_points(group=group) if entry.name not in ours}


def routers() -> dict[str, EntryPoint]:
    return _entries("mirrorplane.routers", _ROUTERS)


def planners() -> dict[str, EntryPoint]:
    return _entries("mirrorplane.planners", _PLANNERS)


def setting_for(name: str) -> str | None:
    """`planner` or `router`, whichever the name is that of."""
    if file := PythonName.parse(name):
        return "planner" if issubclass(find_class(file, Planner, Router), Planner) else "router"
    return "planner" if name in planners() else "router" if name in routers() else None


def load_router(name: str) -> Router:
    """The router of that name, a user's as `file.py:Class`, or a distilled one from a `.safetensors` file."""
    if file := PythonName.parse(name):
        return load_model(file, Router)  # type: ignore[type-abstract]
    if name.endswith(".safetensors"):
        from agents.routers.mistill.router import from_file

        return from_file(name)
    if name not in (known := routers()):
        raise unknown("router", name, known)
    return known[name].load()()


def load_planner(name: str) -> Planner:
    """The planner of that name, a user's as `file.py:Class`, or a trained one from a `.safetensors` file."""
    if file := PythonName.parse(name):
        return load_model(file, Planner)  # type: ignore[type-abstract]
    if name.endswith(".safetensors"):
        from agents.planners.radrl.planner import from_file

        return from_file(name)
    if name not in (known := planners()):
        raise unknown("planner", name, known)
    return known[name].load()()
