format: 1
description: >-
  The experiment of Sica et al. Four workers train a CNN, until UDP at 90% of a link starves their all-reduce.
  The controller is told the job's hosts, and finds the rest through sFlow.
fabric: paper
steps: 300
congestion_control: cubic
settings:
  protect: [h1, h2, h3, h4]
jobs:
  - {name: training, kind: dml, hosts: [h1, h2, h3, h4]}
traffic:
  - {kind: udp, pairs: [[h5, h6]], load: 0.9, after_step: 20}
arms:
  ideal:
    description: no background traffic, and the best ring from the start
    settings: {planner: static}
    circuits: [[s1, s2], [s2, s3], [s3, s4], [s4, s1]]
    background: false
  static:
    description: routes and circuits stay as they are
    settings: {planner: static, reroute: false}
    steps: 50  # Each takes seconds.
  reroute:
    description: routes move, and circuits stay
    settings: {planner: static}
  drl:
    description: the DQN may rewire
    settings: {planner: drl}
  radrl:
    description: the reversibility-aware agent may rewire
    settings: {planner: radrl}
