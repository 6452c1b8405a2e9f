# This directory's files are read as one document, this one first. The others hold one
# aigc_bench.ModelCard for each checkpoint, the default first. `<<` inherits a sibling's fields.
# After a change, run `python benchmarks/card_table.py` to rewrite the table in docs/detectors.md.

anchors:
  - &latent-diffusion [sd_vae, vqgan]
  - &openai-clip
    address: https://huggingface.co/timm/vit_large_patch14_clip_224.openai/resolve/18d0535469bb561bf468d76c1d73aa35156c922b/open_clip_model.safetensors
    sha256: 9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e
    bytes: 1710517724
