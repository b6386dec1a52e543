format: 1
description: >-
  The experiment `paper` on equipment as awkward as vendors' documents allow: one table of 200 rules, no groups, no ARP
  address match, cached counters, sFlow that samples one packet in 1,000, RESTCONF, and optics that take 3 s to light.
fabric: paper
steps: 300
congestion_control: cubic
equipment: {profile: hardware}
settings:
  protect: [h1, h2, h3, h4]
jobs:
  - {name: training, kind: dml, hosts: [h1, h2, h3, h4]}
traffic:
  - {kind: udp, pairs: [[h5, h6]], load: 0.9, after_step: 20}
arms:
  reroute:
    description: routes move, and circuits stay
    settings: {planner: static}
  radrl:
    description: the reversibility-aware agent may rewire
