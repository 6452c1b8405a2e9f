cozzolino/10k-plus: &cozzolino
  paper: Cozzolino et al., CVPR Workshops 2024
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: latent diffusion
  trained_on: *latent-diffusion
  preprocessing: short side to 224 px (bicubic), centre crop, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://media.githubusercontent.com/media/grip-unina/ClipBased-SyntheticImageDetection/c76ef7f5e158c5aba9e55b8b94ab0079720d281e/weights/clipdet_latent10k_plus/weights.pth
    sha256: 1c9c9f48a47d975bde67e9924983aa4e4ccda96a15e7e983b6305f0c56d9ee18
    bytes: 5155
  backbone:
    address: https://huggingface.co/laion/CLIP-ViT-L-14-CommonPool.XL-s13B-b90K/resolve/main/open_clip_pytorch_model.bin
    estimated_bytes: 1700000000

cozzolino/10k:
  <<: *cozzolino
  checkpoint:
    address: https://media.githubusercontent.com/media/grip-unina/ClipBased-SyntheticImageDetection/c76ef7f5e158c5aba9e55b8b94ab0079720d281e/weights/clipdet_latent10k/weights.pth
    sha256: 04b022c6990709acb132337d7e432fc57090cec9db3869577111b031d40c19f9
    bytes: 5227
