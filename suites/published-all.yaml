extends: published.yaml
description: Every published detector beside RIGID and AEROBLADE. Meant for a GPU.

detectors:
  - {use: rigid}
  - {use: aeroblade}
  - {use: aide, optional: true}
  - {use: aligned-forensics, optional: true}
  - {use: aquaforge8, optional: true}
  - {use: ateeqq, optional: true}
  - {use: b-free, optional: true}
  - {use: c2p-clip, optional: true}
  - {use: cnndetection, optional: true}
  - {use: co-spy, optional: true}
  - {use: community-forensics, optional: true}
  - {use: corvi, optional: true}
  - {use: cozzolino, optional: true}
  - {use: cure, optional: true}
  - {use: d3, optional: true}
  - {use: dda, optional: true}
  - {use: drct, optional: true}
  - {use: effort, optional: true}
  - {use: fatformer, optional: true}
  - {use: ferretnet, variant: [b, s], optional: true}
  - {use: freqnet, optional: true}
  - {use: gapl, optional: true}
  - {use: haywoodsloan, optional: true}
  - {use: ladeda, variant: [wildrf, tiny-wildrf], optional: true}
  - {use: npr, optional: true}
  - {use: omniaid, optional: true}
  - {use: rine, variant: [4class, 2class], optional: true}
  - {use: safe, optional: true}
  - {use: sdxl-detector, optional: true}
  - {use: spai, optional: true}
  - {use: umm-maybe, optional: true}
  - {use: univfd, optional: true}
  - {use: metadata-only}
