extends: tables.yaml
description: The RIGID paper's detectors under noise, JPEG and blur.
show: conditions
published: null

conditions:
  - clean
  - {use: noise, sigma: [0.05, 0.10, 0.15, 0.20, 0.25]}
  - {use: jpeg, quality: [90, 80, 70, 60, 50]}
  - {use: blur, sigma: [1, 2, 3, 4, 5]}
