format: 1
description: >-
  A stand-in for NCCL on six servers with four NICs each, scaled down: RoCE's ports and acknowledgements, a channel for
  each NIC, and NCCL's directions. Gradients are reduced in rings, and experts exchange tokens between pairs of servers.
fabric: optical:6x6+1x4@4/2
steps: 6
repeats: 3
predict: true
jobs:
  - name: experts
    hosts: 6
    library: nccl
    transport: roce
    compute_s: 0.1
    parallel: {dp: 24, ep: 8}
    model: {parameters: 400000, hidden: 64, layers: 2, sequence: 128, top_k: 2}
arms:
  watched:
    description: The job says nothing
  announced:
    description: The job is announced
    announce: true
