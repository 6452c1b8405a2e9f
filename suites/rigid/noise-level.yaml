extends: tables.yaml
description: RIGID's AP, and the mean cosine of each class, against the level of its noise.
show: sweeps
published: null

detectors:
  - use: rigid
    backbone: dinov2-large
    noise: [0, 0.01, 0.03, 0.05, 0.09, 0.13, 0.17, 0.25, 0.33, 0.42, 0.5]
