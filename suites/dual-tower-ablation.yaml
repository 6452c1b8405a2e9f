extends: from-photos.yaml
description: What each part of the dual tower adds, on real and generated pairs with equal content.

data: {use: matched-fakes, size: 208, windows: 1}

conditions:
  - clean
  - {use: jpeg, quality: 70}
  - {use: blur, sigma: 1}
  - {use: noise, sigma: 0.05}

detectors:
  # Each of these changes one thing in the first detector.
  - &frozen {use: dual-tower, as: frozen, towers: [dinov2-small], depth: 0, views: 2}
  - {<<: *frozen, as: frozen-last-block, taps: last, resize: false}
  - {<<: *frozen, as: frozen-resized, resize: true}
  - {<<: *frozen, as: frozen-two-towers, towers: [dinov2-small, clip-b32]}
  - {<<: *frozen, as: frozen-fixed-temperature, temperature: fixed}

  - &tuned {<<: *frozen, as: tuned, depth: all, taps: every, epochs: 1}
  - {<<: *tuned, as: tuned-no-consistency, consistency_weight: 0}

  - {use: metadata-only}
