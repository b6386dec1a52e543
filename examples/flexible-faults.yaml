format: 1
description: >-
  The script of flexible.yaml loses a circuit, and later its controller too. It gets new rings after
  the first, keeps them through the second, and fails unless it ends with the right weights.
fabric: optical:6x6@2
steps: 14
congestion_control: cubic
jobs:
  - name: train
    hosts: h[1-6]
    command: python examples/flexible.py
faults:
  - {kind: link, after_step: 3, seconds: 40}
  - {kind: controller, after_step: 10, seconds: 5}
