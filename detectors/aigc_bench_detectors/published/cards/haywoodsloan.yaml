haywoodsloan:
  paper: hub model haywoodsloan/ai-image-detector-deploy
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: not known
  trained_on: null
  preprocessing: that of its preprocessor_config.json
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/haywoodsloan/ai-image-detector-deploy/tree/4ae1822603cb1ec980c217cfde1ef1b8e0477a16
    estimated_bytes: 780000000
