format: 1
description: >-
  One real DistributedDataParallel script on an optical fabric, and on a leaf-spine of equal cost. On both, it reduces
  its first step's gradients as usual, and all later ones on the rings that the controller chooses for that fabric.
fabric: optical:6x6@2
steps: 7
congestion_control: cubic
jobs:
  - name: train
    hosts: h[1-6]
    command: python examples/flexible.py
arms:
  leafspine: {fabric: "leafspine:6x4"}
  optical:
