extends: published.yaml
description: The smallest published detectors under five conditions. Runs on a laptop.

conditions:
  - clean
  - {use: jpeg, quality: 70}
  - {use: blur, sigma: 1}
  - {use: downscale, factor: 0.5}
  - {use: noise, sigma: 0.02}

detectors:
  - {use: cnndetection, optional: true}
  - {use: community-forensics, size: 224, optional: true}
  - {use: ferretnet, variant: s, optional: true}
  - {use: freqnet, optional: true}
  - {use: ladeda, variant: [tiny-wildrf, tiny-forensynths], optional: true}
  - {use: npr, optional: true}
  - {use: safe, optional: true}
  - {use: metadata-only}
