# aigc-bench run benchmarks/attack_table.yaml --data CORPUS --details
# --limit, --detector and --condition reduce it.
extends: ../suites/robustness.yaml
description: White-box and transfer attacks at 2, 4 and 8 levels, and an autoencoder, on 100 test images.
limit: 250

# One window for all detectors, so that they share the autoencoder's output. It contains the crops of
# UnivFD and FerretNet.
prepare: &window [{use: window, size: 256}]

conditions:
  - clean
  - {use: autoencoder, as: autoencoder, goal: accuse}
  - {use: pgd, as: one-step, epsilon: [2, 4, 8], steps: 1, restarts: 0}
  - {use: pgd, as: pgd, epsilon: [2, 4, 8], steps: 3, restarts: 0}
  - {use: pgd, as: transfer, epsilon: [2, 4, 8], steps: 3, restarts: 0, source: dual-tower-frozen}

detectors:
  - {use: rigid, backbone: dinov2-small}
  - {use: dual-tower, as: dual-tower-frozen, towers: [dinov2-small, clip-b32], depth: 0, views: 3}
  - {use: univfd, prepare: *window}
  - {use: ferretnet, as: ferretnet-s, variant: s, prepare: *window}
