format: 1
description: One host sends to another over 3 TCP connections. Its rack has three uplinks of 10 Mbit/s.
fabric: optical:4x3@10
steps: 15
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: [h1 h2], connections: 3}
arms:
  single: {settings: {multipath: false}}
  multipath:
