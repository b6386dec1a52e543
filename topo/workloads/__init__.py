"""Programs that make traffic on the testbed's hosts: `python -m topo.workloads.NAME --help`.

Each prints JSON lines, and ends by itself. `lifecycle` holds what they have in common.
"""
