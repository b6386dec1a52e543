"""Any command as a worker of a job. It learns its place from the variables that torchrun would set."""

import contextlib
import os
import signal
import subprocess
import sys

from topo.workloads.lifecycle import begin, emit, job_parser


def main() -> None:
    options = job_parser(__doc__)
    options.add_argument("command", nargs="+", help="the program and its arguments, after --")
    given = options.parse_args()
    place = {
        "RANK": given.rank,
        "WORLD_SIZE": len(given.peers),
        "MASTER_ADDR": given.peers[0],
        "MASTER_PORT": given.port,
        "PEERS": " ".join(given.peers),
        "STEPS": given.steps,
    }
    children: list[subprocess.Popen[bytes]] = []

    def stop() -> None:
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        os._exit(1)

    begin(given, stop)
    emit("start")
    try:
        variables = os.environ | {name: str(value) for name, value in place.items()}
        children.append(subprocess.Popen(given.command, env=variables, process_group=0))
    except OSError as error:
        sys.exit(f"{given.command[0]}: {error.strerror}")
    status = children[0].wait()
    print()  # Its own output may end in the middle of a line.
    emit("exit", status=status)
    sys.exit(status)


if __name__ == "__main__":
    main()
