format: 1
description: Every 4 s, each host sends to another that is drawn anew, on optics that take seconds to light.
fabric: optical:6x3@4
congestion_control: cubic
traffic:
  - {kind: tcp, pairs: permutation, seconds: 3.8, every_s: 4, count: 12}
arms:
  3-seconds: {equipment: {switching_s: 3}}
  6-seconds: {equipment: {switching_s: 6}}
