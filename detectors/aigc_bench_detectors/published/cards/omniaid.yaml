omniaid/v2: &omniaid
  paper: Guo et al., ICML 2026
  licence: MIT
  allows_commercial_use: true
  training_data: Mirage-Train, whose generators are not listed
  trained_on: null
  preprocessing: resized to 336 x 336 px, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/Yunncheng/OmniAID/resolve/279cae7398ac6636f46fc4668f755f11210b36bf/ckpt/checkpoint_omniaid_v2.pth
    sha256: 919338928cab88cef1e6e4b85777749c74bdff6a1796fcd7e43a91422327f906
    bytes: 3241518989

omniaid/dino-v2:
  <<: *omniaid
  licence: MIT, on a backbone under the DINOv3 licence
  preprocessing: resized to 448 x 448 px, ImageNet's normalisation
  checkpoint:
    address: https://huggingface.co/Yunncheng/OmniAID/resolve/279cae7398ac6636f46fc4668f755f11210b36bf/ckpt/checkpoint_omniaid_dino_v2.pth
    sha256: 8135cf83a7acbd3d88e457062f7ad693b1f2e27ffc8d5ae7ec73fcb5de806ea9
    bytes: 3238483725

omniaid/v1: &omniaid-v1
  <<: *omniaid
  preprocessing: resized to 512 and then to 336 x 336 px, CLIP's normalisation
  checkpoint:
    address: https://huggingface.co/Yunncheng/OmniAID/resolve/279cae7398ac6636f46fc4668f755f11210b36bf/ckpt/checkpoint_omniaid_v1.pth
    estimated_bytes: 3300000000
  published:
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.9724}

omniaid/sd14:
  <<: *omniaid-v1
  training_data: GenImage's SD 1.4
  trained_on: [sd_vae]
  checkpoint:
    address: https://huggingface.co/Yunncheng/OmniAID/resolve/279cae7398ac6636f46fc4668f755f11210b36bf/ckpt/checkpoint_omniaid_genimage_sd14.pth
    estimated_bytes: 3300000000
  published: []
