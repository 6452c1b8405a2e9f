cnndetection:
  paper: Wang et al., CVPR 2020
  licence: CC BY-NC-SA 4.0
  allows_commercial_use: false
  training_data: ProGAN, 20 classes
  trained_on: [gan_progan]
  preprocessing: centre crop of 224 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://www.dropbox.com/s/2g2jagq2jn1fd0i/blur_jpg_prob0.5.pth?dl=1
    estimated_bytes: 280000000
  published:
    - {benchmark: "bench:forensynths/11", metric: AP, value: 0.908}
