# A job of two pipeline stages by four replicas. Its phases take turns.
format: 1
name: example
hosts: [h1, h6, h3, h8, h5, h2, h7, h4]
reorder: true
compute_s: 0.1
groups:
  - {kind: ring, ranks: [0, 1, 2, 3], megabytes: 2, phase: gradients}
  - {kind: ring, ranks: [4, 5, 6, 7], megabytes: 2, phase: gradients}
  - {kind: pipeline, ranks: [0, 4], megabytes: 1, phase: activations}
  - {kind: pipeline, ranks: [1, 5], megabytes: 1, phase: activations}
  - {kind: pipeline, ranks: [2, 6], megabytes: 1, phase: activations}
  - {kind: pipeline, ranks: [3, 7], megabytes: 1, phase: activations}
