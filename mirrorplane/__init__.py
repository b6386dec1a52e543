"""Mirrorplane's Python API. Programs import from here alone; the other packages are the implementation.

Each name is loaded when it is first used, so that the command line starts at once and only models load torch.
"""

import importlib
import sys
from typing import Any

_EXPORTS = {
    "netmodel.errors": ("InputError", "UserCodeError"),
    "netmodel.fabric.model": ("Circuit", "Fabric", "Port"),
    "netmodel.formats.fabric_file": ("load_fabric", "fabric_from_topo"),
    "netmodel.formats.graphs.export": ("to_graphml",),
    "netmodel.fabric.topology": ("Topology",),
    "netmodel.traffic.flows": ("Flow", "FlowKey", "demand_matrix"),
    "netmodel.routing.routes": ("Routes",),
    "netmodel.steps.prediction": ("simulate",),
    "runtime.settings": ("Settings", "load_settings"),
    "netmodel.formats.tables": ("read_circuits", "read_demand", "read_links", "read_pairs"),
    "netmodel.traffic.workloads": ("draw_demand",),
    "netmodel.routing.router": ("Router",),
    "netmodel.planning.planner": ("Planner", "Problem"),
    "netmodel.planning.mlu": ("mlu",),
    "netmodel.planning.proposal": ("propose",),
    "controller.ocs.driver": ("OcsDriver", "OcsError"),
    "agents.catalogue": ("load_planner", "load_router"),
    "agents.routers.mistill.distil": ("distil",),
    "agents.planners.radrl.environment": ("RewiringEnv",),
    "mirrorplane.whatif": ("plan", "route", "split"),
    "netmodel.jobs.announcement": ("Announcement",),
    "netmodel.formats.job_file": ("read_job",),
    "mirrorplane.simulation.jobs": ("try_jobs",),
    "mirrorplane_client": ("all_reduce", "announce", "announcing", "withdraw"),
    "mirrorplane.lab": ("Lab", "TestbedError"),
    "mirrorplane.experiments.running.live_env": ("LiveRewiringEnv",),
    "mirrorplane.experiments.scenarios.scenario": ("Scenario",),
    "mirrorplane.experiments.scenarios.scenario_file": ("load_scenario",),
    "mirrorplane.experiments.results.experiment": ("Results",),
    "mirrorplane.experiments.runner": ("run_experiment", "run_sweep"),
    "mirrorplane.experiments.stored": ("read_results",),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULE_OF)

if "gymnasium" in sys.modules:  # Loading it only to register an id would slow every command down.
    importlib.import_module("mirrorplane.envs")


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
