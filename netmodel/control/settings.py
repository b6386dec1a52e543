"""The settings that decisions depend on. `runtime.settings` adds addresses, files and keys."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from netmodel.formats.documents import Strict, words


class ControlSettings(Strict):
    router: str = Field(default="ksp", description="Routing policy")
    planner: str = Field(default="radrl", description="Chooser of circuits; `static` never rewires")
    k: int = Field(default=5, ge=1, le=64, description="How many shortest paths `ksp` chooses among")
    protect: Annotated[tuple[str, ...], BeforeValidator(words)] = Field(
        default=(), description="Hosts of the job whose speed decides rewires. Unset: all traffic counts"
    )

    deployment: Annotated[Literal["controller", "switches", "edge"], BeforeValidator(lambda v: str(v).lower())] = Field(
        default="controller", description="Where routes are decided. With `switches` or `edge`, Mistill runs alone"
    )
    mistill_pods: Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(words)] = Field(
        default=(), description="With no controller, the pods that run Mistill. Unset: all"
    )
    hnsa_period_s: float | None = Field(
        default=None,
        ge=0.02,
        le=60,
        description="Time between a switch's messages. Unset: 0.25 s, or more past fattree:4",
    )
    max_learned_hosts: int = Field(default=256, ge=0, le=4096, description="How many unlisted hosts to learn from ARP")

    reroute: bool = Field(default=True, description="Move heavy flows off contended links")
    multipath: bool = Field(default=True, description="Let the connections between two hosts take different paths")
    advise_only: bool = Field(default=False, description="Log the rewires that would be made, and make none")
    staged: bool = Field(default=True, description="Drain circuits before they switch; off, they switch under traffic")
    interval_s: float = Field(default=0.2, ge=0.05, le=60, description="Time between turns of the control loop")
    min_gain: float = Field(default=0.1, ge=0, description="Predicted gain over rerouting that a rewire needs")
    patience_s: float = Field(default=0.4, ge=0, description="How long contention must outlast rerouting")
    horizon_s: float = Field(
        default=10.0, gt=0, description="How long a rewire's gain on new traffic is assumed to last"
    )
    cooldown_s: float = Field(default=3.0, ge=0, description="Least time between automatic rewires")
    drain_s: float = Field(default=0.03, ge=0, le=10, description="Time for a switch's queues and caches to empty")
    light_timeout_s: float = Field(default=1.0, gt=0, le=60, description="The least wait for a circuit's light")
    light_s: float | None = Field(
        default=None, ge=0, le=60, description="How long circuits take to light, until that has been measured"
    )
    quarantine_s: float = Field(default=60.0, ge=0, description="How long an uplink that failed to light is avoided")
    agent_timeout_s: float = Field(default=3.0, gt=0, description="How long the agent may take to answer")
