format: 1
description: >-
  Two tenants train scaled-down language models over gloo, on hosts that the seed scatters over all racks. One model is
  dense, with data, pipeline and tensor parallelism. The other is a mixture of experts, with data, pipeline and expert
  parallelism. Each transfer is divided over two connections, as NCCL's channels divide it.
fabric: optical:8x4@2
steps: 10
repeats: 3
congestion_control: cubic
predict: true
jobs:
  - name: dense
    kind: llm
    hosts: 8
    parallel: {dp: 2, pp: 2, tp: 2, sequence_parallel: true}
    model: {parameters: 400000, hidden: 64, layers: 2, sequence: 128, microbatches: 4, gradient_bytes: 2}
    connections: 2
  - name: experts
    kind: llm
    hosts: 8
    parallel: {dp: 4, pp: 2, ep: 4}
    model:
      {parameters: 200000, hidden: 64, layers: 2, sequence: 128, microbatches: 4, top_k: 2, gradient_bytes: 2,
       expert_parameters: 0}
    connections: 2
arms:
  reroute:
    description: Fixed circuits, and one path for each pair of hosts
    settings: {planner: static, multipath: false}
  multipath:
    description: Fixed circuits, and a path for each connection
    settings: {planner: static}
  announced:
    description: The same, with the jobs announced
    settings: {planner: static}
    announce: true
  reordered:
    description: The controller also chooses the order of ranks
    settings: {planner: static}
    announce: true
    reorder: true
  rewired:
    description: It chooses circuits, but not the order of ranks
    announce: true
  all:
    description: It chooses circuits and the order of ranks
    announce: true
    reorder: true
  placed:
    description: It also chooses the hosts
    announce: true
    choose_hosts: true
