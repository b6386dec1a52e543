"""Seeded fuzzing of every parser that the project wrote: `python -m tests.fuzz.seeded ROUNDS [TARGET...]`.

Each input is a valid one with a few pieces changed. It must be read, or refused with an `InputError`, within the caps
on time and memory. A failure names its target and seed.
"""

import contextlib
import io
import json
import logging
import random
import re
import resource
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from controller.openflow.beats import Beats, _Beat, _frame, _Versioned
from controller.web.models import PreviewBody, RewireBody
from mirrorplane import (
    Announcement,
    InputError,
    Topology,
    load_fabric,
    load_settings,
    read_circuits,
    read_demand,
    read_job,
    read_links,
    read_pairs,
)
from netmodel.control.actions import Intent
from netmodel.control.core import Setup, State
from netmodel.control.observations import Seniority
from netmodel.control.settings import ControlSettings
from netmodel.jobs.job import job_on
from tests.fuzz import invariants, seeds
from tests.netmodel.profiler_traces.written import GpuTrace, ddp_trace

CPU_S, MEMORY_BYTES = 10, 3 * 2**30
EXAMPLES = Path(__file__).parents[2] / "examples"
PAPER, SERVERS = load_fabric("paper"), load_fabric("optical:4x2+2x2")

_TOKEN = re.compile(rb'"[^"\n]*"|[-\w.]+|\s+|.', re.DOTALL)
_PIECES = (
    b'0 1 2 7 -1 0.5 1e9 1e308 1e-300 1e999 nan 16384 99999999999999999999 true null [] {} [[]] "" "x" "[0,0]"'.split()
)
_PIECES += [b"", b"\n", b",", b";", b" ", b"#", b'"', b"\xff", b"\0", b"9" * 5000, b"[" * 2000, "\u00b2".encode()]


def damaged(rng, valid):
    """Most changes put one value in another's place, since broken syntax is refused before much is read."""
    tokens = _TOKEN.findall(valid)
    values = [place for place, token in enumerate(tokens) if re.match(rb'[-\w"]', token)] or [0]
    numbers = [place for place in values if re.fullmatch(rb"[-\d.]+", tokens[place])] or values
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        place = rng.choice(rng.choice([numbers, numbers, values, range(len(tokens))]))
        tokens[place] = rng.choice(
            [rng.choice(_PIECES), rng.choice(_PIECES[:21]), tokens[rng.choice(numbers)], tokens[rng.choice(values)]]
        )
    data = b"".join(tokens)
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.03 else data


def from_file(suffix, read):
    def check(data):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"input{suffix}")).write_bytes(data)
            read(path)

    return check


def check_body(data):
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return
    for model in (RewireBody, PreviewBody, Announcement):
        with contextlib.suppress(ValidationError):
            found = model.model_validate(body)
            if model is Announcement:
                job_on(SERVERS, found)


def check_beat(data):
    state = State(Setup(PAPER, ControlSettings(), seniority=Seniority(True, 9, 9)))
    Beats(lambda: state, lambda frames: None, lambda news: None).heard(data)


def _traces():
    old, pipeline = GpuTrace(1, 4, named=False), GpuTrace(1, 4)
    for trace in (old, pipeline):
        trace.info["pg_config"] = [{"ranks": [0, 1, 2, 3]}, {"ranks": [0, 1]}, {"ranks": [1, 3]}]
        trace.step(0, 100), trace.compute(0, 20)
        trace.collective("_allgather_base", 10, [0, 1], 20, 5, shapes=[[20], [10], []])
    pipeline.collective("send", 10, [1, 3], 30, 5, **{"Dst Rank": 3})
    tensor = {"Input Dims": [[10]], "Input type": ["float"]}
    old.add("cpu_op", "c10d::send", 40, 1, **{"Input Dims": [[[10]]], "Concrete Inputs": ["", "", "1", "0"]})
    old.add("user_annotation", "gloo:send", 40.5, 5, **tensor)
    old.add("user_annotation", "gloo:all_reduce", 50, 5, thread=9, **tensor)
    return [json.dumps(trace.document()).encode() for trace in (old, pipeline, ddp_trace(steps=1))]


def _array():
    np.save(file := io.BytesIO(), np.ones((4, 4)))
    return file.getvalue()


def _examples(*names):
    return [(EXAMPLES / name).read_bytes() for name in names]


_AICB = b"""[rank0 ~ rank7]
comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count
CommType.all_reduce,CommGroup.tp_group,2,4096,forward,None,None,0,None,None,None,3
CommType.isend,CommGroup.pp_group,2,1024,forward,None,None,0,None,None,None,1
CommType.all_to_all,CommGroup.ep_group,2,1024,forward,None,None,0,None,None,None,1
CommType.reduce_scatter,CommGroup.dp_group,2,8192,step,None,None,0,None,None,None,1
"""
_SIMAI = b"""HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 2 pp: 2 ga: 2 all_gpus: 8 pp_comm: 64
2
attention\t-1\t1000\tALLREDUCE\t4096\t1000\tALLTOALL_EP\t4096\t1000\tNONE\t0\t100
grad\t-1\t1\tNONE\t0\t1\tNONE\t0\t1\tREDUCESCATTER\t8192\t100
"""
_BODIES = [
    {
        "name": "a",
        "hosts": "h[1-4]",
        "flexible": True,
        "groups": [{"kind": "ring", "ranks": [0, 1, 3], "megabytes": 2, "ports": [[[0, 1, 5, 6]]]}],
    },
    {
        "name": "a",
        "hosts": 4,
        "nics": 2,
        "parallel": {"dp": 4, "pp": 2, "ep": 2},
        "model": {"parameters": "7B", "hidden": 8, "layers": 2, "sequence": 4},
    },
    {"circuits": [["s1", "s2"], ["s2", "s3"]]},
]
_GML = b'graph [ node [ id 0 label "A" ] node [ id 1 label "B" ] edge [ source 0 target 1 LinkLabel "2x OC-3" ] ]'
_MATRICES = [
    b"dst,s1,s2\ns3,1,2.5\ns4,,3\n",
    b",0,1,2,3\n0,0,1,2,0\n1,4,0,5,0\n2,7,0,0,0\n3,0,0,0,0",
    b"# s1,s3,s2,s4\n" + b"1 2 3 4\n" * 4,
]
_PART = _Versioned((1, 1), Intent(paused=True)).parts[0]

TARGETS = {
    "sflow": (invariants.check_sflow, seeds.SFLOW),
    "scpi": (invariants.check_scpi, seeds.SCPI),
    "beats": (check_beat, [_frame(_Beat(0, 1, 1, 1, 1, 0, 1), _PART)]),
    "demand": (
        from_file(".csv", partial(read_demand, fabric=PAPER)),
        _examples("demand.csv", "demand-matrix.csv") + _MATRICES,
    ),
    "array": (from_file(".npy", partial(read_demand, fabric=PAPER)), [_array()]),
    "pairs": (from_file(".csv", partial(read_pairs, fabric=PAPER)), _examples("pairs.csv")),
    "links": (from_file(".csv", partial(read_links, topology=Topology.initial(PAPER))), _examples("links.csv")),
    "circuits": (from_file(".csv", partial(read_circuits, fabric=PAPER)), _examples("circuits.csv")),
    "workloads": (from_file(".csv", read_job), [_AICB, _SIMAI]),
    "traces": (from_file(".json", read_job), _traces()),
    "jobs": (from_file(".yaml", read_job), _examples("job.yaml", "llama-70b.yaml")),
    "fabrics": (from_file(".yaml", load_fabric), _examples("hybrid.yaml", "equipment.yaml")),
    "gml": (from_file(".gml", load_fabric), [_GML]),
    "settings": (
        from_file(".yaml", partial(load_settings, environment={})),
        [b"k: 3\nhttp: 8080\nocs: [a=1, b=2]\nprotect: h1"],
    ),
    "bodies": (check_body, [json.dumps(body).encode() for body in _BODIES]),
}


def fuzz(target, seed):
    check, valid = TARGETS[target]
    rng = random.Random(f"{target} {seed}")
    with contextlib.suppress(InputError):
        check(damaged(rng, rng.choice(valid)))


def main(rounds, *targets):
    def too_slow(*_):
        raise TimeoutError(f"more than {CPU_S} s")

    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    failures = 0
    for target in targets or TARGETS:
        check, valid = TARGETS[target]
        for data in valid:
            check(data)
        for seed in range(int(rounds)):
            signal.setitimer(signal.ITIMER_PROF, CPU_S)
            try:
                fuzz(target, seed)
            except Exception as error:
                failures += 1
                print(f"{target}, seed {seed}: {error!r:.200}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
