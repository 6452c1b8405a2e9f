extends: robustness.yaml
description: Two small detectors against an adversary, with small attack budgets. Runs on a laptop.

conditions:
  - clean
  - {use: jpeg, quality: 75}
  - {use: autoencoder, as: autoencoder-accuse, goal: accuse}
  - {use: pgd, as: pgd, epsilon: [2, 8], steps: 3, restarts: 0}
  - {use: pgd, as: pgd-accuse-2, epsilon: 2, steps: 3, restarts: 0, goal: accuse}
  - {use: pgd, as: transfer, epsilon: [2, 8], steps: 3, restarts: 0, source: dual-tower-frozen}
  - as: pgd-8-jpeg-75
    chain: [{use: pgd, epsilon: 8, steps: 3, restarts: 0}, {use: jpeg, quality: 75}]
  - {use: square, as: square-8, epsilon: 8, queries: 15}

detectors:
  - {use: rigid, as: rigid-dinov2-small, backbone: dinov2-small}
  - {use: dual-tower, as: dual-tower-frozen, towers: [clip-b32], depth: 0, views: 3}
