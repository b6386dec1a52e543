format: 1
description: >-
  What freedom from deadlock costs. One job on all hosts, over TCP, whose routes may have any turns, and over RoCE,
  whose routes may close no cycle. Run it with --simulate.
fabric: optical:8x2
steps: 3
jobs:
  - {kind: all-to-all, hosts: 16, packed: true, megabytes: 4, announce: true, library: nccl}
sweep:
  jobs.kind: [ring, all-to-all]
  fabric: [optical:8x2, optical:8x3, optical:8x6]
  transport: [tcp, roce]
