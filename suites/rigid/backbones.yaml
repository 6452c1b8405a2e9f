extends: tables.yaml
description: RIGID on DINOv2, CLIP, ResNet-50 and SAM's image encoder.
show: [sweeps, generators]
published: null

# The paper names no variants of the last three.
detectors:
  - {use: rigid, backbone: [dinov2-large, clip-b32, resnet50], noise: 0.05}
  - {use: rigid, as: rigid-sam, backbone: sam, noise: 0.05, optional: true}
