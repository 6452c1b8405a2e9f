safe:
  paper: Li et al., KDD 2025
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: centre crop of 256 px, no normalisation
  verified: seeded weights
  checkpoint:
    address: https://raw.githubusercontent.com/Ouxiang-Li/SAFE/722620a6a6c1acae5bfbc580c9b0a295f64b7a87/checkpoint/checkpoint-best.pth
    sha256: b3f5ecfb46a154ed553aaaf4bf3ba59182310726ddb0cbb1fe42bd0e22d2f20e
    estimated_bytes: 5800000
