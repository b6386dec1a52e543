format: 1
description: A ring sends for 2 s in every 4.
fabric: paper@4
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: [h1 h2, h2 h3, h3 h4, h4 h1], seconds: 2, every_s: 4, count: 10}
arms:
  static: {settings: {planner: static}}
  default:
