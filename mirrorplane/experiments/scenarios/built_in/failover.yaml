format: 1
description: >-
  Every host of a fat tree sends numbered UDP packets to another, one every 5 ms, while links drawn from the seed
  fail and come back. A failure's gap is the longest silence of any pair; one that no pair noticed is left out.
fabric: fattree:4
steps: 30  # Failures.
settings: {planner: static}
traffic:
  - {kind: probes, pairs: permutation, interval_ms: 5}
faults:
  - {kind: link, at_s: 1, seconds: 0.5, count: steps, every_s: 1.2}
arms:
  ksp: {settings: {router: ksp}}
