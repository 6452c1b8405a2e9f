aligned-forensics/plain: &aligned-forensics
  paper: Rajan et al., ICLR 2025
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: reconstructions by latent diffusion's autoencoder
  trained_on: *latent-diffusion
  preprocessing: the whole image, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://drive.google.com/file/d/1ACoiwC8BM0NpyhAwbKsyAk1Da-TAoRRy/view
    estimated_bytes: 280000000

aligned-forensics/sync:
  <<: *aligned-forensics
  checkpoint:
    address: https://drive.google.com/file/d/1rn0hgAjTXeY7QTpCnx9lMGNPfrwvO1lO/view
    estimated_bytes: 280000000

aligned-forensics/stay-positive: &stay-positive
  <<: *aligned-forensics
  paper: Rajan and Lee, ICML 2025
  checkpoint:
    address: https://drive.google.com/file/d/14k9qakoIh36Z6U-fVHHjhvs667aywzfz/view
    estimated_bytes: 280000000

aligned-forensics/corvi-stay-positive:
  <<: *stay-positive
  training_data: latent diffusion
  checkpoint:
    address: https://drive.google.com/file/d/16Rp0G0Onbdmpm3xT2ZxTV6P13youB-kp/view
    estimated_bytes: 280000000
