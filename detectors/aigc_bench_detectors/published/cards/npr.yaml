npr:
  paper: Tan et al., CVPR 2024
  licence: none stated
  allows_commercial_use: null
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: the whole image, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://raw.githubusercontent.com/chuangchuangtan/NPR-DeepfakeDetection/73cde1ced21291bfb504a2add2b53fbe99c4f433/model_epoch_last_3090.pth
    sha256: b67a91555ce786a6d0463ff0cb2b0b874d1c3f971b0e3febd2ae5618a80f7e8a
    bytes: 5842385
  published:
    - {benchmark: AIGCDetectBenchmark, metric: accuracy, value: 0.917}
