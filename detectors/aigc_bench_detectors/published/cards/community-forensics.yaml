community-forensics/384: &community-forensics
  paper: Park and Owens, CVPR 2025
  licence: MIT
  allows_commercial_use: true
  training_data: thousands of latent diffusion models, and GANs and pixel diffusion
  trained_on: [sd_vae, sdxl_vae, vqgan, pixel_unet, gan_progan, gan_stylegan, gan_projected,
    gan_biggan, gan_gigagan, gan_styleswin]
  preprocessing: short side to 440 px, centre crop of 384 px, ImageNet's normalisation
  verified: seeded weights
  caveat: It was trained on thousands of generators, so its list of seen lineages may lack some.
  checkpoint:
    address: https://huggingface.co/OwensLab/commfor-model-384/resolve/6076002bf0d9dd37537f965ee2f06f826c333b61/model.safetensors
    sha256: b89f36275f3bf5e2b040eee36597a8f19db051bff9a473a9cf7b2466284fb387
    bytes: 87262324
  known_outputs:
    - value: 0.9988
      kind: probability
      image:
        address: https://raw.githubusercontent.com/JeongsooP/Community-Forensics/5ec815fb59bb46d4bcf4155bab1baea23337c4f9/test_images/00000274.png
        sha256: 43a7b37d75eac6a04ab0b7b75655b7f12ea97f5de5055f6025b078a6cf36ba09
        bytes: 1339571
    - value: 0.9878
      kind: probability
      image:
        address: https://raw.githubusercontent.com/JeongsooP/Community-Forensics/5ec815fb59bb46d4bcf4155bab1baea23337c4f9/test_images/00000420.png
        sha256: 069af2f62865b68c3c0d5a7feb98667306b8b13836d136a7a1c304a2eb172f8b
        bytes: 1524927
    - value: 0.9569
      kind: probability
      image:
        address: https://raw.githubusercontent.com/JeongsooP/Community-Forensics/5ec815fb59bb46d4bcf4155bab1baea23337c4f9/test_images/00000845.png
        sha256: e3c1d98ae99c54e58546c92db007071913c698803435351a4bcf80efc223247e
        bytes: 1138411
    - value: 0.9516
      kind: probability
      image:
        address: https://raw.githubusercontent.com/JeongsooP/Community-Forensics/5ec815fb59bb46d4bcf4155bab1baea23337c4f9/test_images/00000916.png
        sha256: a4c434f68a4b8bf2ed6bb6f15b25c72ff8e159fd6c669ec0c35c29a96d0b05be
        bytes: 1686011
    - value: 0.786
      kind: probability
      image:
        address: https://raw.githubusercontent.com/JeongsooP/Community-Forensics/5ec815fb59bb46d4bcf4155bab1baea23337c4f9/test_images/00000989.png
        sha256: cfe5ba7592ee9f0b3e04f80fc1f9df5081418a93e12bb1dc32d6d64eb361393a
        bytes: 1487734
  published:
    - {benchmark: the paper's test sets, metric: AP, value: 0.994}

community-forensics/224:
  <<: *community-forensics
  preprocessing: short side to 256 px, centre crop of 224 px, ImageNet's normalisation
  checkpoint:
    address: https://huggingface.co/OwensLab/commfor-model-224/resolve/26afc31e6b40c312c3fd42c05a758be62446215b/model.safetensors
    sha256: a6cc439d5a6d2dfadd60c77d27a2838ad55b34e601ecd30f46ad97266d6ac4e0
    bytes: 86678644
  known_outputs: []
  published: []
