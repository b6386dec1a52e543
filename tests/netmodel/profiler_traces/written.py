"""Traces of GPU jobs, written as Kineto writes them. Times are in milliseconds."""

import itertools
import json


class GpuTrace:
    def __init__(self, rank, world, named=True):
        self.info, self.named = {"backend": "nccl", "rank": rank, "world_size": world}, named
        self.events, self._correlations = [], itertools.count(1)

    def add(self, category, name, start, length, thread=1, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "args": arguments}
        self.events.append(event | {"ts": 1.7e15 + 1000 * start, "dur": 1000 * length})

    def step(self, start, length):
        for category in ("user_annotation", "gpu_user_annotation"):
            self.add(category, f"ProfilerStep#{int(start)}", start, length)

    def compute(self, start, length):
        self.add("kernel", "gemm", start, length, thread=7)

    def collective(self, name, values, ranks, start, length, label="undefined", stream=20, shapes=None, **more):
        """It appears five times, and once more as a wait."""
        listed = str(list(ranks)) if len(ranks) <= 30 else f"{str(list(ranks[:30]))[:-1]}, ..., {ranks[-1]}]"
        record = {"Collective name": name, "In msg nelems": values, "dtype": "BFloat16", "Group size": len(ranks)}
        record |= {"Process Group Ranks": listed, "Process Group Description": label, "Comms Id": 2**64 - 1}
        record |= {"Global rank start": ranks[0], "Global rank stride": ranks[1] - ranks[0], **more}
        record, correlation = record if self.named else {}, next(self._correlations)
        tensors = {} if self.named else {"Input Dims": [[values]], "Input type": ["c10::BFloat16"]}
        self.add("cpu_op", f"c10d::{name}_", start - 0.09, 0.08, **({"Input Dims": shapes} if shapes else {}))
        self.add("cpu_op", "record_param_comms", start - 0.08, 0.06, **record)
        self.add("user_annotation", f"nccl:{name}", start - 0.07, 0.04, **tensors)
        self.add("cuda_runtime", "cudaLaunchKernelExC", start - 0.06, 0.01, correlation=correlation)
        self.add("gpu_user_annotation", f"nccl:{name}", start, length, stream)
        self.add("kernel", "ncclDevKernel_Generic", start, length, stream, correlation=correlation, **record)
        self.add("cpu_op", "record_param_comms", start, 0.01, **({"Collective name": "wait"} if self.named else {}))

    def document(self):
        devices = [{"id": number} for number in range(8)]
        return {"deviceProperties": devices, "distributedInfo": self.info, "traceEvents": self.events}

    def save(self, path):
        path.write_text(json.dumps(self.document()))
        return path


def ddp_trace(label="undefined", steps=3):
    """Of 64 ranks. A step of 100 ms computes for 80, reduces a bucket during that, and then waits 20 for another."""
    trace = GpuTrace(rank=5, world=64)
    for start in range(0, 100 * steps, 100):
        trace.step(start, 100)
        trace.compute(start, 80)
        trace.collective("allreduce", 10**6, range(64), start + 30, 20, label)
        trace.collective("allreduce", 10**6, range(64), start + 80, 19.99, label)
    return trace
