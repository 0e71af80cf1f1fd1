# Scores the weights from options/train/Denoise_Gaussian_Gray_25.yml.
# Sets that have not been prepared are named and left out.
# The noise is the benchmark's: seed 0 for every image, neither clipped nor rounded.
name: Denoise_Gaussian_Gray_25
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: Set12
    type: RestorationDataset
    dataroot_gt: datasets/Set12/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: gray
  test_2:
    name: BSD68
    type: RestorationDataset
    dataroot_gt: datasets/BSD68/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: gray
  test_3:
    name: Urban100
    type: RestorationDataset
    dataroot_gt: datasets/Urban100/test/gray.lmdb
    degradation: {type: gaussian, sigma: 25}
    color: gray

network_g:
  type: EAFormer
  inp_channels: 1
  out_channels: 1
  dim: 48
  num_blocks: [4, 6, 6, 8]
  num_refinement_blocks: 4
  heads: [1, 2, 4, 8]
  ffn_expansion_factor: 2.66
  LayerNorm_type: BiasFree

path:
  pretrain_network_g: experiments/Denoise_Gaussian_Gray_25/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: gaussian
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  Set12: {psnr: 31.05}
  BSD68: {psnr: 29.53}
  Urban100: {psnr: 31.42}
