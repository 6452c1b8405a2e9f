drct/convnext-sd14: &drct
  paper: Chen et al., ICML 2024
  licence: none stated
  allows_commercial_use: null
  training_data: DRCT-2M's SD 1.4
  trained_on: [sd_vae]
  preprocessing: centre crop of 224 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint: &drct-archive
    address: https://modelscope.cn/datasets/BokingChen/DRCT-2M/resolve/master/pretrained.zip
    archive_bytes: 4178790241
    member: DRCT-2M/sdv14/convnext_base_in22k_224_drct_amp_crop/14_acc0.9996.pth
  published:
    - {benchmark: DRCT-2M, metric: accuracy, value: 0.9079}
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8353}

drct/convnext-sd2:
  <<: *drct
  training_data: DRCT-2M's SD 2
  checkpoint:
    <<: *drct-archive
    member: DRCT-2M/sdv2/convnext_base_in22k_224_drct_amp_crop/16_acc0.9993.pth
  published:
    - {benchmark: DRCT-2M, metric: accuracy, value: 0.9655}
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.7794}

drct/convnext-genimage:
  <<: *drct
  training_data: GenImage's SD 1.4
  checkpoint:
    <<: *drct-archive
    member: GenImage/sdv14/convnext_base_in22k_224_drct_amp_crop/last_acc0.9991.pth
  published:
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8208}

drct/clip-sd14:
  <<: *drct
  training_data: DRCT-2M's SD 1.4
  checkpoint:
    <<: *drct-archive
    member: DRCT-2M/sdv14/clip-ViT-L-14_224_drct_amp_crop/13_acc0.9664.pth
  published:
    - {benchmark: DRCT-2M, metric: accuracy, value: 0.9049}
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8767}

drct/clip-sd2:
  <<: *drct
  training_data: DRCT-2M's SD 2
  checkpoint:
    <<: *drct-archive
    member: DRCT-2M/sdv2/clip-ViT-L-14_224_drct_amp_crop/last_acc0.9112.pth
  published:
    - {benchmark: DRCT-2M, metric: accuracy, value: 0.9135}
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8398}

drct/clip-genimage:
  <<: *drct
  training_data: GenImage's SD 1.4
  checkpoint:
    <<: *drct-archive
    member: GenImage/sdv14/clip-ViT-L-14_224_drct_amp_crop/2_acc0.9558.pth
  published:
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8949}
