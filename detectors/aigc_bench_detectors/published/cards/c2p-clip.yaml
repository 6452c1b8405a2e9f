c2p-clip:
  paper: Tan et al., AAAI 2025
  licence: none stated
  allows_commercial_use: null
  training_data: not stated for the released file
  trained_on: null
  preprocessing: short side to 224 px, centre crop, CLIP's normalisation
  verified: seeded weights
  checkpoint:
    address: https://www.now61.com/f/95OefW/C2P_CLIP_release_20240901.zip
    estimated_bytes: 1200000000
