format: 1
description: Every rack sends to every other.
fabric: optical:6x3@2
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: racks, seconds: 30}
arms:
  static: {settings: {planner: static}}
  default:
