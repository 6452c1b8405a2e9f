extends: tables.yaml
description: RIGID with four shapes of noise, each of zero mean and unit variance.
show: [sweeps, generators]

detectors:
  - use: rigid
    backbone: dinov2-large
    noise: 0.05
    distribution: [gaussian, laplace, gamma, chi-square]
