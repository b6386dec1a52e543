format: 1
description: >-
  About an hour on 256 racks, for the simulator. Eight tenants each run three jobs, one after another, on hosts that the
  seed scatters.
fabric: optical:256x4
limit_s: 14400
jobs:
  - {name: a1, kind: ring, hosts: 16, megabytes: 2, compute_s: 2, steps: 250, at_s: 0}
  - {name: b1, kind: ring, hosts: 32, megabytes: 2, compute_s: 2, steps: 390, at_s: 30}
  - {name: c1, kind: ring, hosts: 16, megabytes: 2, compute_s: 2, steps: 390, at_s: 60}
  - {name: d1, kind: ring, hosts: 32, megabytes: 2, compute_s: 2, steps: 300, at_s: 90}
  - {name: e1, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 330, at_s: 120}
  - {name: f1, kind: ring, hosts: 8, megabytes: 2, compute_s: 2, steps: 320, at_s: 150}
  - {name: g1, kind: pipeline, hosts: 32, megabytes: 2, compute_s: 2, steps: 280, at_s: 180}
  - {name: h1, kind: ring, hosts: 8, megabytes: 2, compute_s: 2, steps: 260, at_s: 210}
  - {name: a2, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 390, after: a1}
  - {name: b2, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 350, after: b1}
  - {name: c2, kind: ring, hosts: 16, megabytes: 2, compute_s: 2, steps: 300, after: c1}
  - {name: d2, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 380, after: d1}
  - {name: e2, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 250, after: e1}
  - {name: f2, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 260, after: f1}
  - {name: g2, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 240, after: g1}
  - {name: h2, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 340, after: h1}
  - {name: a3, kind: ring, hosts: 32, megabytes: 2, compute_s: 2, steps: 340, after: a2}
  - {name: b3, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 300, after: b2}
  - {name: c3, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 310, after: c2}
  - {name: d3, kind: ring, hosts: 32, megabytes: 2, compute_s: 2, steps: 380, after: d2}
  - {name: e3, kind: ring, hosts: 8, megabytes: 2, compute_s: 2, steps: 340, after: e2}
  - {name: f3, kind: pipeline, hosts: 16, megabytes: 2, compute_s: 2, steps: 270, after: f2}
  - {name: g3, kind: ring, hosts: 32, megabytes: 2, compute_s: 2, steps: 330, after: g2}
  - {name: h3, kind: pipeline, hosts: 8, megabytes: 2, compute_s: 2, steps: 340, after: h2}
arms:
  reroute: {settings: {planner: static}}
  watched: {}
  announced: {announce: true}
