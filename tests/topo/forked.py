"""Ranks for tests. They are forked from one process that has imported torch, which takes seconds each time."""

import contextlib
import json
import multiprocessing
import os
import socket

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "topo.workloads.parallel", "torch._dynamo", "torch.distributed.tensor"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _run(output, function, *arguments):
    os.environ["RES_OPTIONS"] = "attempts:0"  # torch's store would ask DNS for the names of loopback addresses.
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
    function(*arguments)


def run_ranks(folder, count, function, *arguments, meanwhile=lambda outputs: None):
    """Call `function(rank, *arguments)` in that many processes, and return the JSON lines that each has printed."""
    outputs = [folder / f"rank-{rank}.out" for rank in range(count)]
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, output in enumerate(outputs):
            output.write_text("")
            ranks.append(_CONTEXT.Process(target=_run, args=(output, function, rank, *arguments)))
            ranks[-1].start()
            stack.callback(ranks[-1].kill)
        meanwhile(outputs)
        for process in ranks:
            process.join(120)
            assert process.exitcode == 0, "it hangs" if process.is_alive() else f"exit code {process.exitcode}"
    return [[json.loads(line) for line in output.read_text().splitlines()] for output in outputs]
