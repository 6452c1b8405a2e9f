aquaforge8:
  paper: Team AquaForge8, TikTok TechJam 2026
  licence: none stated
  allows_commercial_use: null
  training_data: parts of WildFake, NTIRE 2026's training set, and the authors' generations
  trained_on: [sd_vae, sdxl_vae, flux1_vae, movq, vqgan, llamagen_vq, infinity_bsq, pixel_unet,
    gan_biggan, gan_dfgan, gan_gigagan, gan_stylegan, gan_translation, Imagen (2022)]
  preprocessing: centre crop of 200 px, resized to 224 px (OpenCV cubic), ImageNet's normalisation
  verified: seeded weights
  caveat: Its probability is not calibrated. NTIRE's training images are for research only.
  checkpoint:
    address: https://huggingface.co/justintimo/aquaforge8-aigc-dual-d24/resolve/main/dual_d24_ep1.pt
    estimated_bytes: 1200000000
  published:
    - {benchmark: the authors' validation split, metric: AUC, value: 0.9654, mean_over: null}
