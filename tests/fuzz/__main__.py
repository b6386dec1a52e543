"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz scpi|sflow -max_total_time=60`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector", "ocs_emulator"]):
    from tests.fuzz import invariants, seeds

TARGETS = {"scpi": (invariants.check_scpi, seeds.SCPI), "sflow": (invariants.check_sflow, seeds.SFLOW)}

if not sys.argv[1:] or sys.argv[1] not in TARGETS:
    sys.exit(__doc__)
check, inputs = TARGETS[sys.argv[1]]
corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{sys.argv[1]}-"))
for number, seed in enumerate(inputs):
    (corpus / str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", *sys.argv[2:]], check)
atheris.Fuzz()
