# Scores the weights from options/train/Deblur_GoPro.yml.
# Sets that have not been prepared are named and left out.
name: Deblur_GoPro
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: GoPro
    type: RestorationDataset
    dataroot_lq: datasets/GoPro/test/lq.lmdb
    dataroot_gt: datasets/GoPro/test/gt.lmdb
  test_2:
    name: HIDE
    type: RestorationDataset
    dataroot_lq: datasets/HIDE/test/lq.lmdb
    dataroot_gt: datasets/HIDE/test/gt.lmdb
  test_3:
    name: RealBlur-R
    type: RestorationDataset
    dataroot_lq: datasets/RealBlur-R/test/lq.lmdb
    dataroot_gt: datasets/RealBlur-R/test/gt.lmdb
    protocol: realblur
  test_4:
    name: RealBlur-J
    type: RestorationDataset
    dataroot_lq: datasets/RealBlur-J/test/lq.lmdb
    dataroot_gt: datasets/RealBlur-J/test/gt.lmdb
    protocol: realblur

network_g:
  type: EAFormer
  inp_channels: 3
  out_channels: 3
  dim: 48
  num_blocks: [4, 6, 6, 8]
  num_refinement_blocks: 4
  heads: [1, 2, 4, 8]
  ffn_expansion_factor: 2.66
  LayerNorm_type: WithBias

path:
  pretrain_network_g: experiments/Deblur_GoPro/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: gopro  # MATLAB's 3-D SSIM. The RealBlur sets are aligned first, by their own protocol.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  GoPro: {psnr: 33.34, ssim: 0.965}
  HIDE: {psnr: 31.29, ssim: 0.943}
  RealBlur-R: {psnr: 36.26, ssim: 0.958}
  RealBlur-J: {psnr: 29.03, ssim: 0.885}
