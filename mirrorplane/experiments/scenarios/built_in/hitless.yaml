format: 1
description: >-
  Numbered UDP packets run between all racks, one every 5 ms for each pair, while the circuits are changed again
  and again. Each change is up to three swaps, drawn from the seed.
fabric: optical:8x3
steps: 20  # Rewires.
settings: {planner: static}
traffic:
  - {kind: probes, pairs: racks, interval_ms: 5}
faults:
  - {kind: rewire, at_s: 1, count: steps, every_s: 1}
arms:
  staged:
    description: each circuit is drained before it moves, and probed before it is used
  abrupt:
    description: the mirrors move under the traffic
    settings: {staged: false}
