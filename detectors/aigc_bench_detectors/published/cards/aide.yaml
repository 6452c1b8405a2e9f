aide/sd14: &aide
  paper: Yan et al., ICLR 2025
  licence: MIT
  allows_commercial_use: true
  training_data: GenImage's SD 1.4
  trained_on: [sd_vae]
  preprocessing: four windows of 32 px and the whole image, each resized to 256 px without
    antialiasing, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://drive.google.com/drive/folders/1qx76UFvDpgCxaPLBCmsA2WY-SSzeJrd4
    member: sd14_train.pth
    sha256: 382a50d199541db79d4bb4f3b1647e69289dff3e88eb2d6907081f6f12f91989
    bytes: 3592077976
  published:
    - {benchmark: "bench:genimage/paper", metric: accuracy, value: 0.8688}

aide/progan:
  <<: *aide
  training_data: ProGAN, 20 classes
  trained_on: [gan_progan]
  checkpoint:
    address: https://drive.google.com/drive/folders/1qx76UFvDpgCxaPLBCmsA2WY-SSzeJrd4
    member: progan_train.pth
    sha256: ce3a9d66c124e4c24846a6e513d4c66a7e34a16c46bd46a8041f809c2a4a756e
    bytes: 3592077976
  published:
    - {benchmark: AIGCDetectBenchmark, metric: accuracy, value: 0.9277}
