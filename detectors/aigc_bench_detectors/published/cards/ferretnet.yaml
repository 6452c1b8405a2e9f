ferretnet/b: &ferretnet
  paper: FerretNet, NeurIPS 2025
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: centre crop of 256 px, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://raw.githubusercontent.com/xigua7105/FerretNet/e92796c1a2fb07ccc57ecd7e718e6dce067be5fa/checkpoints/4cls_ckpt/ferretnet-b-median-3.pth
    git_blob: d2f32d2983f4422b184a14b59e48fa6d48edc8f9
    estimated_bytes: 4300000
  published:
    - {benchmark: "bench:forensynths/8", metric: accuracy, value: 0.959}

ferretnet/s:
  <<: *ferretnet
  verified: authors' weights
  checkpoint:
    address: https://raw.githubusercontent.com/xigua7105/FerretNet/e92796c1a2fb07ccc57ecd7e718e6dce067be5fa/checkpoints/4cls_ckpt/ferretnet-s-median-3.pth
    sha256: 5604ab1ade78dc615181b7d014242bf26f7bc5e2bc82351e6e8d42ce5f28f485
    bytes: 544441
  known_outputs:
    - {image: fake/boogu/000.webp, value: -7.51261}
    - {image: fake/luma-uni1/000.webp, value: -17.15821}
    - {image: real/gcompris-clickgame/003.webp, value: -15.55884}
    - {image: real/gcompris-monuments/015.webp, value: -6.93788}
  published: []
