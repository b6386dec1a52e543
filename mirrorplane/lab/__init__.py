"""A whole network on this machine, for experiments and tests: testbed, collector, agent and controller.

`Lab` starts them, each as a process of its own on free loopback ports, and can give each of them faults.
"""

from mirrorplane.lab.cpu import CpuMark, CpuUse
from mirrorplane.lab.driver import Job
from mirrorplane.lab.lab import OUR_CONTROLLER, Lab, SecondController
from mirrorplane.lab.scratch import scratch_folder
from mirrorplane.lab.service import Service
from topo.errors import TestbedError

__all__ = [
    "OUR_CONTROLLER",
    "CpuMark",
    "CpuUse",
    "Job",
    "Lab",
    "SecondController",
    "Service",
    "TestbedError",
    "scratch_folder",
]
