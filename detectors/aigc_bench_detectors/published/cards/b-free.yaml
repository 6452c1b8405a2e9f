b-free:
  paper: Guillaro et al., CVPR 2025
  licence: GRIP's nonprofit licence
  allows_commercial_use: false
  training_data: regenerations and inpaintings by SD 2.1
  trained_on: [sd_vae]
  preprocessing: five windows of 504 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: https://www.grip.unina.it/download/prog/B-Free/weights/BFREE_dino2reg4.zip
    member: BFREE_dino2reg4/model_epoch_best.pth
    sha256: 5948ca78f4d94e820c250d24cdf155035b4a85960443800bfe6bb7f06bffe947
    bytes: 346171370
  known_outputs:
    - value: -5.9374785
      image:
        address: https://raw.githubusercontent.com/grip-unina/B-Free/c6a9f898782fb466b29af01f21960b67415afb0e/code/demo_images/img0000.png
        sha256: c7351aee67f37fe5acf1aa7781612b2760b90e0d56010038ec2e48ff9a79360e
        bytes: 1868487
    - value: -4.441922
      image:
        address: https://raw.githubusercontent.com/grip-unina/B-Free/c6a9f898782fb466b29af01f21960b67415afb0e/code/demo_images/img0001.png
        sha256: 34f54d4ee77bea6640b87d2665ff5c3871ee848837776b53ab58fc1ec3cddead
        bytes: 1676576
    - value: 4.430519
      image:
        address: https://raw.githubusercontent.com/grip-unina/B-Free/c6a9f898782fb466b29af01f21960b67415afb0e/code/demo_images/img0002.png
        sha256: 0d54da3b1a23b2a9aa235c7cbddfb5100d9a4d019fc6621e2c1126d910eb5f08
        bytes: 1820462
    - value: 3.8499813
      image:
        address: https://raw.githubusercontent.com/grip-unina/B-Free/c6a9f898782fb466b29af01f21960b67415afb0e/code/demo_images/img0003.png
        sha256: a0947013ca31ac169878892fa6c0efa43e22beb1f069a26028d23604d5f931fa
        bytes: 1311761
