rine/4class: &rine
  paper: Koutlis and Papadopoulos, ECCV 2024
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: centre crop of 224 px, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://raw.githubusercontent.com/mever-team/rine/9b7fd5857cc205d0412be6aeee0d7611b95bd620/ckpt/model_4class_trainable.pth
    git_blob: bf5cd4053b5eaf64a0bd52cdb6bd0dbd9a8bc457
    estimated_bytes: 25000000
  backbone: *openai-clip
  published:
    - {benchmark: the paper's 20 test sets, metric: accuracy, value: 0.915}

rine/2class:
  <<: *rine
  training_data: ProGAN, 2 classes
  verified: authors' weights
  checkpoint:
    address: https://raw.githubusercontent.com/mever-team/rine/9b7fd5857cc205d0412be6aeee0d7611b95bd620/ckpt/model_2class_trainable.pth
    sha256: 680d301b6d191da85b9dabcebf42cd3df20c5c669fa8320c498f835d02bf5ccb
    bytes: 1139686
  known_outputs:
    - {image: fake/boogu/000.webp, value: -10.04663}
    - {image: fake/luma-uni1/000.webp, value: -12.08068}
    - {image: real/gcompris-clickgame/003.webp, value: -37.86059}
    - {image: real/gcompris-monuments/015.webp, value: -37.47913}
  published: []

rine/ldm:
  <<: *rine
  training_data: latent diffusion
  trained_on: *latent-diffusion
  checkpoint:
    address: https://raw.githubusercontent.com/mever-team/rine/9b7fd5857cc205d0412be6aeee0d7611b95bd620/ckpt/model_ldm_trainable.pth
    git_blob: 6b225b2aeae4f52e99a7fb675d8bcb736aea4a2e
    estimated_bytes: 42000000
  published: []
