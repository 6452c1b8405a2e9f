co-spy/sd14: &co-spy
  paper: Cheng et al., CVPR 2025
  licence: MIT
  allows_commercial_use: true
  training_data: DRCT-2M's SD 1.4
  trained_on: [sd_vae]
  preprocessing: short side to 384 px, centre crop
  verified: seeded weights
  checkpoint:
    address: https://huggingface.co/ruojiruoli/Co-Spy-Pretrained-Weights/resolve/890ab2ee8dcf0254ff6ef34bcdc2f4906344007f/sd-v1_4.zip
    sha256: 9626f6408b8f05a707ebaa3db98873e14ccd20a1224f4da0a48784ac5163d36e
    bytes: 316332881
  backbone:
    address: https://huggingface.co/timm/ViT-SO400M-14-SigLIP-384/resolve/ac16108d567c4389e6cd2b11c9b8585f7474435b/open_clip_model.safetensors
    sha256: 97faeafa0576c1ba4c92bae739ca06ef5f5d0c2db92f86a6086653d82a262043
    bytes: 3511918424
  published:
    - {benchmark: "Co-Spy-Bench's MSCOCO part, after JPEG 95", metric: accuracy, value: 0.9224}
    - {benchmark: "Co-Spy-Bench's MSCOCO part, after JPEG 95", metric: AP, value: 0.994}

co-spy/progan:
  <<: *co-spy
  training_data: ProGAN, 20 classes
  trained_on: [gan_progan]
  preprocessing: short side to 256 px, centre crop of 224 px
  checkpoint:
    address: https://huggingface.co/ruojiruoli/Co-Spy-Pretrained-Weights/resolve/890ab2ee8dcf0254ff6ef34bcdc2f4906344007f/progan.zip
    estimated_bytes: 6000000
  backbone: *openai-clip
  published:
    - {benchmark: AIGCDetectBenchmark, metric: accuracy, value: 0.9058}
    - {benchmark: AIGCDetectBenchmark, metric: AP, value: 0.9521}
