format: 1
description: >-
  `hitless` on two optical switches, while every rack sends UDP at 80% of a link to the next one. Two of those flows
  on one link would overflow its queue, and the probes that cross it.
fabric: optical:8x4/2@4
steps: 20
settings: {planner: static}
traffic:
  - {kind: udp, pairs: [[h1, h2], [h2, h3], [h3, h4], [h4, h5], [h5, h6], [h6, h7], [h7, h8], [h8, h1]], load: 0.8}
  - {kind: probes, pairs: racks, interval_ms: 50}
faults:
  - {kind: rewire, at_s: 5, count: steps, every_s: 2}
arms:
  staged:
  abrupt: {settings: {staged: false}}
