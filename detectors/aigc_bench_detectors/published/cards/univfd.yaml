univfd:
  paper: Ojha, Li and Lee, CVPR 2023
  licence: MIT
  allows_commercial_use: true
  training_data: ProGAN, 20 classes
  trained_on: [gan_progan]
  preprocessing: centre crop of 224 px, CLIP's normalisation
  verified: authors' weights
  checkpoint:
    address: https://raw.githubusercontent.com/WisconsinAIVision/UniversalFakeDetect/76a0e3e60a8a06458707a625d269ba815a2e5919/pretrained_weights/fc_weights.pth
    sha256: 477100745713bcc957beb2b40859536859b6483fd6301b3b9293151b194c7847
    bytes: 4083
  backbone: *openai-clip
  known_outputs:
    - {image: fake/boogu/000.webp, value: -6.68899}
    - {image: fake/luma-uni1/000.webp, value: -7.89590}
    - {image: real/gcompris-clickgame/003.webp, value: -8.67850}
    - {image: real/gcompris-monuments/015.webp, value: -11.49271}
  published:
    - {benchmark: "bench:universalfakedetect/diffusion", metric: AP, value: 0.95}
