# Every key of a scenario file, and every kind of job, traffic and fault.
format: 1
name: everything
description: One of each
fabric: fabric.yaml
seed: 7
repeats: 2
steps: 12
limit_s: 600
congestion_control: cubic
baseline: fixed
predict: true
driver: mirrorplane.experiments.soak:drive
settings: {router: ecmp, protect: [gpu1, gpu2], cooldown_s: 5}
jobs:
  - {name: cnn, kind: dml, hosts: [gpu1, gpu2], steps: 8, data: cifar}
  - {name: ring, kind: ring, hosts: 3, megabytes: 0.4, compute_s: 0.1, after: [cnn]}
  - {name: stages, kind: pipeline, hosts: [gpu3, gpu1], at_s: 2}
  - {name: experts, kind: all-to-all, hosts: 2, after: [ring], after_step: 3}
  - {name: own, command: [echo, done], hosts: [gpu3]}
traffic:
  - {kind: udp, pairs: [[gpu1, gpu3]], load: 0.9, after_step: 3}
  - {kind: udp, pairs: permutation, mbps: 5, seconds: 4}
  - {kind: tcp, pairs: all, at_s: 1}
  - {kind: probes, pairs: racks, interval_ms: 20}
faults:
  - {kind: link, target: [rack-a, spine], at_s: 1, seconds: 0.5, count: 2, every_s: 3}
  - {kind: switch, target: [spine], at_s: 8, seconds: 1}
  - {kind: rewire, circuits: [[rack-a, rack-c], [rack-b, rack-c]], at_s: 10}
  - {kind: controller, at_s: 12, seconds: 1}
  - {kind: agent, at_s: 14, seconds: 1}
  - {kind: collector, at_s: 16, seconds: 1}
  - {kind: ocs, at_s: 18, seconds: 1, count: steps, every_s: 2}
arms:
  fixed:
    description: A line of racks
    settings: {planner: static, reroute: false}
    circuits: [[rack-a, rack-b], [rack-b, rack-c]]
    background: false
    steps: 6
  learned:
    settings: {planner: planner.safetensors}
