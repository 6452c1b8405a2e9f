fatformer:
  paper: Liu et al., CVPR 2024
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: resized to 256 x 256 px, centre crop of 224 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://drive.google.com/file/d/1Q_Kgq4ygDf8XEHgAf-SgDN6Ru_IOTLkj/view
    estimated_bytes: 1970000000
  published:
    - {benchmark: "bench:forensynths/8", metric: accuracy, value: 0.984}
    - {benchmark: "bench:forensynths/8", metric: AP, value: 0.997}
