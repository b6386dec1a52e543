"""The file that tells the workers of `collective` what to send."""

import json
from collections.abc import Sequence
from pathlib import Path

from netmodel.fabric.model import Fabric
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.connections import connections_of
from netmodel.jobs.job import Ring


def write_plan(path: Path, fabric: Fabric, announcement: Announcement, rings: Sequence[Ring] = ()) -> None:
    """A phase has its rounds, and its connections: each with its two addresses and its bytes in a round."""
    step, phases = connections_of(fabric, announcement, rings), []
    for groups in step.phases:
        rounds, connections = min(group.rounds for group in groups), []
        for src, dst, megabytes in (connection for group in groups for connection in group.connections):
            connections.append([fabric.host[src].ip, fabric.host[dst].ip, max(1, round(1e6 * megabytes / rounds))])
        phases.append({"rounds": rounds, "connections": connections})
    path.write_text(json.dumps(step._replace(phases=[])._asdict() | {"phases": phases}))
