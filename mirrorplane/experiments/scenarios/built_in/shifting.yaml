format: 1
description: >-
  Two tenants, each with half of the hosts, run one job after another. The seed places every job's workers anew,
  so the demand shifts whenever a job ends.
fabric: optical:8x3@10
steps: 24
repeats: 3
congestion_control: cubic
predict: true
jobs:
  - {name: a1, kind: ring, hosts: 8, megabytes: 0.5}
  - {name: b1, kind: pipeline, hosts: 4, megabytes: 0.5}
  - {name: a2, kind: pipeline, hosts: 8, megabytes: 0.8, after: a1}
  - {name: b2, kind: ring, hosts: 6, megabytes: 0.5, after: b1}
arms:
  reroute: {settings: {planner: static}}
  matching: {settings: {planner: matching}}
  search: {settings: {planner: search}}
  milp: {settings: {planner: milp}}
  drl: {settings: {planner: drl}}
  radrl: {settings: {planner: radrl}}
  announced: {announce: true}
  reordered: {announce: true, reorder: true}
  placed: {announce: true, choose_hosts: true}
