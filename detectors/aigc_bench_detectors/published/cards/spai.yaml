spai:
  paper: Karageorgiou et al., CVPR 2025
  licence: Apache-2.0, on a backbone under the S-Lab licence
  allows_commercial_use: false
  training_data: latent diffusion
  trained_on: *latent-diffusion
  preprocessing: the whole image in tiles of 224 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://drive.google.com/file/d/1vvXmZqs6TVJdj8iF1oJ4L_fcgdQrp_YI/view
    sha256: 24159f27d7c8c2cd0cb6c4019189eb89ad0874a0d9d15f8dc9afd39ca9648a55
    bytes: 934865338
  published:
    - {benchmark: the authors' 13 generators and 5 real sources, metric: AUC, value: 0.91}
