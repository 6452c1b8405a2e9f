umm-maybe:
  paper: hub model umm-maybe/AI-image-detector
  licence: CC BY 4.0, or BY-ND by its text
  allows_commercial_use: true
  training_data: not known
  trained_on: null
  preprocessing: that of its preprocessor_config.json
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/umm-maybe/AI-image-detector/tree/c7e223baf11bc40528af364ba7bdea030ef42f9e
    estimated_bytes: 350000000
