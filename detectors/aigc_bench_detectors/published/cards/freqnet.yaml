freqnet:
  paper: Tan et al., AAAI 2024
  licence: none stated
  allows_commercial_use: null
  training_data: ProGAN, 4 classes
  trained_on: [gan_progan]
  preprocessing: resized to 256 x 256 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    # The authors have emptied their repository. This is their commit, in a fork's history.
    address: https://raw.githubusercontent.com/henrifola/FreqNet-DeepfakeDetection/2c6bd020cda1c0001e7a7d30ebd2dd5c55b5a8b6/4-classes-freqnet-v2.pth
    git_blob: 3c6208db34138cea16da831bdecf03bbb568b630
    estimated_bytes: 7400000
  published:
    - {benchmark: "bench:forensynths/8", metric: accuracy, value: 0.915}
