ateeqq:
  paper: hub model Ateeqq/ai-vs-human-image-detector
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: not known
  trained_on: null
  preprocessing: that of its preprocessor_config.json
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/Ateeqq/ai-vs-human-image-detector/tree/60e82406916921b823616bee33397baab38af3f0
    estimated_bytes: 370000000
