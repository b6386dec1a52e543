format: 1
description: Two rings take turns of 3 s. No circuits suit both.
fabric: paper@4
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: [h1 h2, h2 h3, h3 h4, h4 h1], seconds: 3, every_s: 6, count: 7}
  - {kind: tcp, pairs: [h1 h3, h3 h2, h2 h4, h4 h1], at_s: 3, seconds: 3, every_s: 6, count: 7}
arms:
  static: {settings: {planner: static}}
  default:
