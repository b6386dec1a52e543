"""What the switches of a fat tree and their agents agree on, where Mistill runs with no controller."""

from dataclasses import dataclass

from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.builtin import fattree
from netmodel.fabric.model import Fabric

WATCH_TABLE, FLOW_TABLE = 1, 2
"""The agent's tables: for packets on their way down, which it only watches, and for those whose way up it decides."""

STATIC_TABLE = 3
"""Routes that need no agent. The group with an uplink's number sends by that uplink, or by another if it is down."""

FIRST_LABEL = 100
"""An MPLS label is this plus the port to leave by. Traffic class 1 marks a connection's first packet."""

HOST_PORT, FABRIC_PORT = 1, 2
"""Of the small bridge beside each host, which pushes its labels."""

_ROUTERS = ("mistill-lcp", "mistill-minmax", "mistill-wcmp")
_PERIOD_S = 0.25  # On fattree:4.


@dataclass(frozen=True)
class Deployment:
    at_edge: bool
    arity: int
    router: str
    pods: frozenset[int]
    """Those that run Mistill. The others have static ECMP."""
    period_s: float

    @classmethod
    def of(cls, fabric: Fabric, settings: ControlSettings) -> "Deployment | None":
        """None if a controller decides."""
        if settings.deployment == "controller":
            return None
        arity = round((len(fabric.switches) * 4 / 5) ** 0.5)
        if arity < 4 or not fabric.name.startswith("fattree:") or fabric.switches != fattree(arity).switches:
            raise InputError(f"the deployment {settings.deployment} needs fattree:K with K from 4, not {fabric.name}")
        router = _ROUTERS[0] if settings.router == "ksp" else settings.router
        if router not in _ROUTERS and not router.endswith(".safetensors"):
            raise InputError(f"with no controller, the router is {', '.join(_ROUTERS)} or a model's file, not {router}")
        if outside := [pod for pod in settings.mistill_pods if pod >= arity]:
            raise InputError(f"mistill_pods: {fabric.name} has the pods 0 to {arity - 1}, not {outside[0]}")
        # A round has about K**4 frames, which one machine must carry.
        period_s = settings.hnsa_period_s or round(_PERIOD_S * (arity / 4) ** 3, 2)
        return cls(
            settings.deployment == "edge", arity, router, frozenset(settings.mistill_pods or range(arity)), period_s
        )

    def runs_on(self, address: str) -> bool:
        """Whether the switch or host with this address has an agent. Every core has one."""
        return pod_of(address) in (*self.pods, self.arity)


def pod_of(address: str) -> int:
    """For a core it is the number of pods."""
    return int(address.split(".")[1])
