format: 1
description: >-
  The circuits are changed at random every second or two under TCP traffic, and the planner changes them back
  where that pays. Memory, threads, descriptors and rules must stay flat.
fabric: optical:8x3
steps: 1200  # Seconds.
limit_s: 86400
driver: mirrorplane.experiments.soak:drive
traffic:
  - {kind: tcp, pairs: [[h1, h3], [h9, h12], [h2, h6], [h10, h16], [h5, h11], [h7, h4]]}
arms:
  soak:
