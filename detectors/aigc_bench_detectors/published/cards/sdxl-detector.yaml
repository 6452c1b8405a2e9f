sdxl-detector:
  paper: hub model Organika/sdxl-detector
  licence: CC BY-NC 3.0
  allows_commercial_use: false
  training_data: not known
  trained_on: null
  preprocessing: that of its preprocessor_config.json
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/Organika/sdxl-detector/tree/b37fede8562cb72b89ec201c0987f96ba21b518a
    estimated_bytes: 350000000
