# mirrorplane experiment examples/scenario.yaml [--simulate]
format: 1
description: Two ring all-reduces share a small optical fabric, and a link fails for two seconds.
fabric: optical:6x3@10
steps: 15
repeats: 3
jobs:
  - {name: early, kind: ring, hosts: 6, megabytes: 0.4}
  - {name: late, kind: ring, hosts: 6, megabytes: 0.4, after_step: 3}
traffic:
  - {kind: udp, pairs: [[h1, h4]], load: 0.3}
faults:
  - {kind: link, at_s: 8, seconds: 2}
arms:
  fixed: {settings: {planner: static}}
  rewired: {settings: {planner: search}}
