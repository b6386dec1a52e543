# Two jobs leave their profiler traces under results/traces. One after the other, they have the network to themselves.
format: 1
description: A data-parallel job, and then one of two pipeline stages, run under torch.profiler.
fabric: leafspine:4x1@20
steps: 6
congestion_control: cubic
jobs:
  - {name: ddp, hosts: [h1, h2, h3, h4], command: python examples/profiled.py results/traces/ddp}
  - {name: pipeline, hosts: [h1, h2, h3, h4], after: ddp, command: python examples/profiled.py results/traces/pipeline 2}
arms:
  profiled:
