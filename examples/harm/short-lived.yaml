format: 1
description: Every 2 s, each host sends to another that is drawn anew.
fabric: paper@4
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: permutation, seconds: 1.8, every_s: 2, count: 20}
arms:
  static: {settings: {planner: static}}
  default:
