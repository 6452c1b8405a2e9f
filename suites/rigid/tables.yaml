description: The RIGID paper's main tables, AUC and AP for each generator.
data: ../sampler
target_fpr: 0.05
show: generators
ap_positive: real
published: published.csv

detectors:
  - {use: rigid, backbone: dinov2-large, noise: 0.05}
  # The paper used Stable Diffusion 1.1's autoencoder. The default is a substitute.
  - {use: aeroblade}
  # Each needs its published checkpoint, as in --set wang.checkpoint=blur_jpg_prob0.5.pth
  - {use: resnet-checkpoint, as: wang, network: wang, trained_on: [progan], optional: true}
  - {use: resnet-checkpoint, as: gragnaniello, network: gragnaniello, trained_on: [progan], optional: true}
  - {use: resnet-checkpoint, as: corvi, network: corvi, trained_on: [ldm], optional: true}
  - {use: dire, trained_on: [adm], optional: true}
