# Scores the weights from options/train/Denoise_Gaussian_Color_25.yml.
# Sets that have not been prepared are named and left out.
# The noise is the benchmark's: seed 0 for every image, neither clipped nor rounded.
name: Denoise_Gaussian_Color_25
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: CBSD68
    type: RestorationDataset
    dataroot_gt: datasets/CBSD68/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: rgb
  test_2:
    name: Kodak24
    type: RestorationDataset
    dataroot_gt: datasets/Kodak24/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: rgb
  test_3:
    name: McMaster
    type: RestorationDataset
    dataroot_gt: datasets/McMaster/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: rgb
  test_4:
    name: Urban100
    type: RestorationDataset
    dataroot_gt: datasets/Urban100/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: rgb

network_g:
  type: EAFormer
  inp_channels: 3
  out_channels: 3
  dim: 48
  num_blocks: [4, 6, 6, 8]
  num_refinement_blocks: 4
  heads: [1, 2, 4, 8]
  ffn_expansion_factor: 2.66
  LayerNorm_type: BiasFree

path:
  pretrain_network_g: experiments/Denoise_Gaussian_Color_25/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: gaussian
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  CBSD68: {psnr: 31.82}
  Kodak24: {psnr: 33.03}
  McMaster: {psnr: 33.34}
  Urban100: {psnr: 32.95}
