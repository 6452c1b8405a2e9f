dda:
  paper: Chen et al., NeurIPS 2025
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: reconstructions by SD 2.1's autoencoder
  trained_on: [sd_vae]
  preprocessing: centre crop of 336 px, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/Junwei-Xi/Dual-Data-Alignment/resolve/4390d9023899196b437480bb6a441915ef5d816c/DDA_ckpt.pth
    sha256: b27a31d39374803ddeff02bfabb2be76e190b04300490cddfafb24f683f37e3e
    bytes: 1255621296
  published:
    - {benchmark: "bench:genimage/paper", metric: balanced accuracy, value: 0.917}
    - {benchmark: "bench:synthbuster/paper", metric: balanced accuracy, value: 0.901}
    - {benchmark: "bench:chameleon/paper", metric: balanced accuracy, value: 0.824, mean_over: null}
    - {benchmark: "bench:wildrf/paper", metric: balanced accuracy, value: 0.903, mean_over: platform}
