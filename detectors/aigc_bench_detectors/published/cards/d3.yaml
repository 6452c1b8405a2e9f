d3:
  paper: Yang et al., CVPR 2025
  licence: none stated
  allows_commercial_use: null
  training_data: unlisted generators of UniversalFakeDetect and GenImage
  trained_on: null
  preprocessing: resized to 224 x 224 px, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://raw.githubusercontent.com/BigAandSmallq/D3/14f21ad3797ef1e42f2f6090aa8ad4fabf07896c/ckpt/classifier.pth
    git_blob: 06d99cf7212cf5c5dc81df87de6b691d4ccbc67f
    estimated_bytes: 13000000
  backbone: *openai-clip
  published:
    - {benchmark: UniversalFakeDetect and GenImage together, metric: accuracy, value: 0.907}
