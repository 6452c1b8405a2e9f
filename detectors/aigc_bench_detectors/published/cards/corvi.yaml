corvi:
  paper: Corvi et al., ICASSP 2023
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: latent diffusion
  trained_on: *latent-diffusion
  preprocessing: the whole image, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://media.githubusercontent.com/media/grip-unina/ClipBased-SyntheticImageDetection/c76ef7f5e158c5aba9e55b8b94ab0079720d281e/weights/Corvi2023/weights.pth
    sha256: 0168451e84a2a35d0b141ad4f2e361a74efdd06eb8d11434087f8a0bb6e3abad
    bytes: 282549121
