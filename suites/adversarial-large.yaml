extends: robustness.yaml
description: Models of the published sizes against an adversary. Meant for a GPU.

conditions:
  - clean
  - {use: jpeg, quality: 75}
  - {use: autoencoder, as: autoencoder-accuse, goal: accuse}
  - {use: autoencoder, as: autoencoder-evade, goal: evade}
  - {use: pgd, as: pgd, epsilon: [1, 2, 4, 8]}
  - {use: pgd, as: pgd-accuse, epsilon: [1, 2, 4, 8], goal: accuse}
  - {use: pgd, as: transfer, epsilon: [2, 4, 8], source: dual-tower-frozen}
  - {use: pgd, as: transfer-accuse, epsilon: [2, 4, 8], goal: accuse, source: dual-tower-frozen}
  - {as: pgd-8-jpeg-75, chain: [{use: pgd, epsilon: 8}, {use: jpeg, quality: 75}]}
  - {use: square, as: square-8, epsilon: 8}
  - {use: square, as: square-accuse-8, epsilon: 8, goal: accuse}

detectors:
  - {use: rigid}
  - {use: dual-tower, as: dual-tower-frozen, towers: [dinov2-large, clip-b32], depth: 0}
  - {use: univfd, optional: true}
  - {use: ferretnet, as: ferretnet-s, variant: s, optional: true}
