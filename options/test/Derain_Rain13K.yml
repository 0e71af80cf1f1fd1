# Scores the weights from options/train/Derain_Rain13K.yml.
# Sets that have not been prepared are named and left out.
name: Derain_Rain13K
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: Test100
    type: RestorationDataset
    dataroot_lq: datasets/Test100/test/lq.lmdb
    dataroot_gt: datasets/Test100/test/gt.lmdb
  test_2:
    name: Rain100L
    type: RestorationDataset
    dataroot_lq: datasets/Rain100L/test/lq.lmdb
    dataroot_gt: datasets/Rain100L/test/gt.lmdb
  test_3:
    name: Rain100H
    type: RestorationDataset
    dataroot_lq: datasets/Rain100H/test/lq.lmdb
    dataroot_gt: datasets/Rain100H/test/gt.lmdb
  test_4:
    name: Test1200
    type: RestorationDataset
    dataroot_lq: datasets/Test1200/test/lq.lmdb
    dataroot_gt: datasets/Test1200/test/gt.lmdb
  test_5:
    name: Test2800
    type: RestorationDataset
    dataroot_lq: datasets/Test2800/test/lq.lmdb
    dataroot_gt: datasets/Test2800/test/gt.lmdb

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
  pretrain_network_g: experiments/Derain_Rain13K/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: rain  # Luma, rounded as MATLAB rounds it.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: true}

# The paper's figures, printed beside the measured ones.
paper:
  Test100: {psnr: 32.02, ssim: 0.924}
  Rain100L: {psnr: 39.10, ssim: 0.977}
  Test1200: {psnr: 33.29, ssim: 0.927}
