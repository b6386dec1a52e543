format: 1
description: Four kinds of job are announced, one after another, each on hosts and in an order drawn from the seed.
fabric: optical:8x3@4
steps: 8
congestion_control: cubic
predict: true
jobs:
  - {name: ring, kind: ring, hosts: 8, megabytes: 0.5}
  - {name: pipeline, kind: pipeline, hosts: 8, megabytes: 0.6, after: ring}
  - {name: shuffle, kind: all-to-all, hosts: 6, megabytes: 1, compute_s: 0.2, after: pipeline}
  - name: llm
    kind: llm
    hosts: 8
    parallel: {dp: 4, pp: 2, ep: 2}
    model: {parameters: 400000, hidden: 64, layers: 2, sequence: 256, microbatches: 4, gradient_bytes: 2, expert_parameters: 0}
    after: shuffle
arms:
  announced: {announce: true}
