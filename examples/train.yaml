# Your own torch script as a job. It runs on each host with the variables that torchrun would set.
format: 1
description: Six workers run train.py, which announces itself after its first step.
fabric: optical:6x2@5
steps: 8
congestion_control: cubic
jobs:
  - name: train
    hosts: [h1, h4, h2, h6, h3, h5]
    command: python examples/train.py
arms:
  fixed: {settings: {planner: static}}
  rewired:
