"""The workload files of two public tools for LLM training: AICB's CSV, and SimAI's text.

`aicb` and `simai` add up what one rank sends in a step, and `step` turns that into the groups of a whole job.
"""

from pathlib import Path

from pydantic import ValidationError

from netmodel.errors import InputError, explain
from netmodel.formats.tables.sheet import open_sheets
from netmodel.formats.workload_files.aicb import read_aicb
from netmodel.formats.workload_files.simai import read_simai
from netmodel.formats.workload_files.step import WorkloadFile, whole_job

__all__ = ["WorkloadFile", "read_workload"]


def read_workload(path: Path, ranks: int | None = None, ep: int | None = None, vpp: int | None = None) -> WorkloadFile:
    """One step of the job in a file of either format. The numbers are for a file that does not give them."""
    sheets = open_sheets(path)
    step = read_aicb(sheets) or read_simai(path, sheets[0].text)
    if step is None:
        raise InputError(f"{path}: {_not_a_workload(sheets[0].text)}")
    if ep and step.sizes.setdefault("ep", ep) != ep:
        raise InputError(f"{path}: the file is for ep {step.sizes['ep']}, not {ep}; leave ep out")
    step.vpp = vpp or step.vpp
    try:
        return whole_job(step, ranks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None


def _not_a_workload(text: str) -> str:
    top = text.lstrip()[:4096]
    if "hidden_size" in top.lower():
        return "not a workload, but a list of models' sizes; generate a workload for one of them with AICB"
    return (
        "not a workload: it has neither AICB's header, comm_type,comm_group,comm_group_size,msg_size, nor SimAI's, "
        f"with model_parallel_NPU_group or MICRO; the file begins {top.splitlines()[0]!r:.80}"
    )
