cure:
  paper: CuRe, arXiv:2609.14316
  licence: Apache-2.0
  allows_commercial_use: true
  training_data: GenImage's SD 1.4
  trained_on: [sd_vae]
  preprocessing: JPEG 96, the centre square resized to 336 px, JPEG 70, mean and deviation 0.5
  verified: seeded weights
  caveat: Its authors first compress only files named .png. A file's format can give its label
    away, so here all images are treated alike.
  checkpoint:
    address: https://raw.githubusercontent.com/manic-cui/CuRe/8f7832c83dcd3f4f89de955103e94a64ddc3cdc9/weights/cure_adapter.pt
    sha256: 17cabb334563c15abc8827db87dc272a4aef10f4279025faee1ef8d32c444ae1
    estimated_bytes: 26000000
  backbone:
    address: https://huggingface.co/facebook/PE-Core-L14-336/resolve/bafb0f76541d399057e980a25947f67acec76575/PE-Core-L14-336.pt
    sha256: 0cdab5b338cbaa1e7a5dcd1b2fb4c9f4d5df1abd289564658edbab64a650e7e8
    bytes: 2684747432
  published:
    - {benchmark: "bench:chameleon/paper", metric: balanced accuracy, value: 0.938, mean_over: null}
    - {benchmark: "bench:wildrf/paper", metric: balanced accuracy, value: 0.958, mean_over: platform}
