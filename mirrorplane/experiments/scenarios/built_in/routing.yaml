format: 1
description: >-
  Every host of a fat tree sends bulk TCP to another, and halfway through a link fails. The pairs and the link
  come from the seed. Throughput is over the whole run, so it includes the time that a router takes to react.
fabric: fattree:4@2  # Slow links, so that they are the limit and not the one thread that forwards.
steps: 12  # Seconds.
repeats: 3
congestion_control: cubic
settings: {planner: static}
traffic:
  - {kind: tcp, pairs: permutation}
faults:
  - {kind: link, after_step: 6}
arms:
  ecmp: {settings: {router: ecmp}}
  ksp: {settings: {router: ksp}}
  lcp: {settings: {router: lcp}}
  mistill-lcp: {settings: {router: mistill-lcp}}
  minmax: {settings: {router: minmax}}
  mistill-minmax: {settings: {router: mistill-minmax}}
  wcmp: {settings: {router: wcmp}}
  mistill-wcmp: {settings: {router: mistill-wcmp}}
