effort/genimage: &effort
  paper: Yan et al., ICML 2025
  licence: CC BY-NC 4.0
  allows_commercial_use: false
  training_data: GenImage's SD 1.4
  trained_on: [sd_vae]
  preprocessing: resized to 224 x 224 px (OpenCV cubic), CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://drive.google.com/file/d/1UXf1hC9FC1yV93uKwXSkdtepsgpIAU9d/view
    sha256: 7c32ceb4e66d303050e8fc5dc7543fa347693fb4ee6b5df4d6eaf9f6a92fb813
    bytes: 1213769519
  published:
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.911}

effort/chameleon:
  <<: *effort
  training_data: SD 1.4
  checkpoint:
    address: https://drive.google.com/file/d/1GlJ1y4xmTdqV0FfIcyBwNNU6cQird9DR/view
    estimated_bytes: 1200000000
  published: []
