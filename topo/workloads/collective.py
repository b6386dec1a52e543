"""One server of a job that only communicates. It sends the job's bytes phase by phase, over TCP or as RoCE."""

import json
import time
from collections import Counter
from pathlib import Path

from topo.workloads.lifecycle import begin, emit, parser
from topo.workloads.roce import RoceTransport
from topo.workloads.tcp import TcpTransport, WorkerConnection


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--plan", type=Path, required=True, help="the file that `plan` wrote")
    options.add_argument("--nics", nargs="+", required=True, metavar="IP", help="this worker's addresses")
    options.add_argument("--steps", type=int, default=10)
    given = options.parse_args()
    plan = json.loads(given.plan.read_text())

    between = Counter[frozenset[str]]()
    phases: list[tuple[int, dict[WorkerConnection, int]]] = []
    for phase in plan["phases"]:
        own = {}
        for src, dst, size_bytes in phase["connections"]:
            between[ends := frozenset((src, dst))] += 1
            if not ends.isdisjoint(given.nics):
                own[WorkerConnection(src, dst, between[ends], outgoing=src in given.nics)] = size_bytes
        phases.append((phase["rounds"], own))

    connections = [connection for _, own in phases for connection in own]
    transport = RoceTransport(connections, given.port) if plan["roce"] else TcpTransport(connections, given.port)
    begin(given)
    transport.connect()
    emit("start")
    for _ in range(given.steps):
        transport.pause(plan["compute_s"])
        computed_s = time.monotonic() + plan["overlap_s"]
        for rounds, own in phases:
            for _ in range(rounds):
                transport.exchange(own)
        transport.pause(max(computed_s - time.monotonic(), 0))
        emit("step")
    transport.close()


if __name__ == "__main__":
    main()
