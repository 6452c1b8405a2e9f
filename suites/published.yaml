extends: robustness.yaml
description: The field's published detectors beside RIGID and AEROBLADE. Meant for a GPU.

# No detector here is trained, so all images are test.
splits: {train: 0, val: 0, test: 1}

# A detector whose weights are unavailable is skipped, and the leaderboard says why.
detectors:
  - {use: rigid}
  - {use: aeroblade}
  - {use: univfd, optional: true}
  - {use: rine, variant: [4class, 2class], optional: true}
  - {use: ferretnet, variant: [b, s], optional: true}
  - {use: npr, optional: true}
  - {use: safe, optional: true}
  - {use: cnndetection, optional: true}
  - {use: corvi, optional: true}
  - {use: cozzolino, optional: true}
  - {use: c2p-clip, optional: true}
  - {use: gapl, optional: true}
  - {use: dda, optional: true}
  - {use: b-free, optional: true}
  - {use: cure, optional: true}
  - {use: community-forensics, optional: true}
  - {use: metadata-only}
