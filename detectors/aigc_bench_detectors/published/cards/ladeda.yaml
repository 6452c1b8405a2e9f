ladeda/wildrf: &ladeda-wildrf
  paper: Cavia et al., arXiv:2406.09398
  licence: Yissum's research licence
  allows_commercial_use: false
  training_data: WildRF, whose generators are unknown
  trained_on: null
  preprocessing: resized to 256 x 256 px, ImageNet's normalisation
  verified: seeded weights
  checkpoint:
    address: &ladeda-drive https://drive.google.com/drive/folders/1KxNdnPRJJTuqxmzBPiGsg43tXzO8AN2d
    member: WildRF_LaDeDa.pth
    estimated_bytes: 55000000
  published:
    - {benchmark: "bench:wildrf/paper", metric: AP, value: 0.937, mean_over: platform}

ladeda/forensynths: &ladeda-forensynths
  <<: *ladeda-wildrf
  training_data: ProGAN, 20 classes
  trained_on: [gan_progan]
  checkpoint:
    address: *ladeda-drive
    member: ForenSynth_LaDeDa.pth
    estimated_bytes: 55000000
  published: []

ladeda/tiny-wildrf:
  <<: *ladeda-wildrf
  verified: authors' weights
  checkpoint:
    address: https://raw.githubusercontent.com/barcavia/RealTime-DeepfakeDetection-in-the-RealWorld/e734562bbb6763f5bb2951099e9dc9a38df5e7dd/weights/Tiny_LaDeDa/WildRF_Tiny_LaDeDa.pth
    sha256: 5e063100564d2ddfe9bf48074e351c8f2b38855552574a18a0738e7f2a764d80
    bytes: 11654
  published: []
  known_outputs:
    - {image: fake/boogu/000.webp, value: 3.37570}
    - {image: fake/luma-uni1/000.webp, value: -0.47542}
    - {image: real/gcompris-clickgame/003.webp, value: -1.88424}
    - {image: real/gcompris-monuments/015.webp, value: -7.04882}

ladeda/tiny-forensynths:
  <<: *ladeda-forensynths
  verified: authors' weights
  checkpoint:
    address: https://raw.githubusercontent.com/barcavia/RealTime-DeepfakeDetection-in-the-RealWorld/e734562bbb6763f5bb2951099e9dc9a38df5e7dd/weights/Tiny_LaDeDa/ForenSynth_Tiny_LaDeDa.pth
    sha256: 4624258c70489cbff2778153ce6fc7f5ed16170b59a541a06dc3d4c759fd68a6
    bytes: 12405
  known_outputs:
    - {image: fake/boogu/000.webp, value: 15.75198}
    - {image: fake/luma-uni1/000.webp, value: -92.00082}
    - {image: real/gcompris-clickgame/003.webp, value: -45.44067}
    - {image: real/gcompris-monuments/015.webp, value: -13.17657}
