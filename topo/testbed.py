"""The testbed: `sudo python topo/testbed.py [--fabric F]`.

sudo drops the virtual environment, so this file needs nothing but the standard library, and hands over to the
checkout's own interpreter. `topo.command` does the rest.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    checkout = Path(__file__).resolve().parents[1]
    own = checkout / ".venv" / "bin" / "python"
    python = str(own) if own.exists() and sys.prefix == sys.base_prefix else sys.executable
    if python != str(own) and sys.prefix == sys.base_prefix and (checkout / "run").exists():
        sys.exit(f"testbed: {checkout} is not set up yet; run ./run setup there first")
    # -B, so that root leaves no files in the checkout; -P, so that a user's own topo.py is not taken for
    # ours.
    os.execv(python, [python, "-B", "-P", "-m", "topo.command", *sys.argv[1:]])
