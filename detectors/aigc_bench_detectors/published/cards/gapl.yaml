gapl:
  paper: Qin et al., CVPR 2026
  licence: MIT
  allows_commercial_use: true
  training_data: Community Forensics' small set; first ProGAN, SD 1.4 and Midjourney
  trained_on: [sd_vae, sdxl_vae, vqgan, pixel_unet, gan_progan, gan_stylegan, gan_projected,
    gan_biggan, gan_gigagan, gan_styleswin, Midjourney]
  preprocessing: centre crop of 224 px, ImageNet's normalisation
  verified: seeded weights
  caveat: It was trained on thousands of generators, so its list of seen lineages may lack some.
  checkpoint:
    address: https://huggingface.co/AbyssLumine/GAPL/resolve/ea0341c1ca59862508a1a621fb8072c274bc31dd/checkpoint.pt
    sha256: ffbcb5eb526f0df0fd197d7266bdd0325b66813e95010f1285685acf2d267235
    estimated_bytes: 1200000000
