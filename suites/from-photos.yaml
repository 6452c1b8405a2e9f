extends: robustness.yaml
description: A detector trained on your real images and their autoencoder reconstructions.

# --data names the real images.
# A 384 px crop has room for the three windows on whose mean the model is calibrated.
data: {use: matched-fakes, size: 384, windows: 1}
splits: {by: group, train: 0.72, val: 0.16, test: 0.12}

detectors:
  - {use: dual-tower, as: from-photos, towers: [dinov2-base, clip-b32], depth: 0, views: 5,
     windows: 3}
