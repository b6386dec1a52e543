format: 1
description: >-
  Mistill with and without a controller. Every host of a fat tree sends bulk TCP to another for 12 s, all starting
  together. Then numbered packets run between other pairs while links fail. The pairs and links come from the seed.
fabric: fattree:4@2  # Slow links, so that they are the limit and not the one thread that forwards.
steps: 8  # Failures.
repeats: 5
congestion_control: cubic
driver: mirrorplane.experiments.protocol:drive
settings: {planner: static, router: mistill-lcp}
traffic:
  - {kind: tcp, pairs: permutation, seconds: 12}
  - {kind: probes, pairs: permutation, interval_ms: 10, at_s: 13}
faults:
  - {kind: link, at_s: 14, seconds: 0.5, count: steps, every_s: 1}
arms:
  ecmp:
    description: the controller's static ECMP
    settings: {router: ecmp}
  controller:
    description: the controller runs Mistill, and moves flows at any time
  switches:
    description: each switch decides its flows' next hops
    settings: {deployment: switches}
  edge:
    description: each host chooses its flows' paths, and pushes labels
    settings: {deployment: edge}
