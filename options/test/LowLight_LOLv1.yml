# Scores the weights from options/train/LowLight_LOLv1.yml.
# Do not score them on LOL-v2-real: its test images are among LOL-v1's training images.
name: LowLight_LOLv1
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: LOL-v1
    type: RestorationDataset
    dataroot_lq: datasets/LOL-v1/test/lq.lmdb
    dataroot_gt: datasets/LOL-v1/test/gt.lmdb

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
  pretrain_network_g: experiments/LowLight_LOLv1/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: lol
  gt_mean: false  # True adds scores after matching brightness to the clean image.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  LOL-v1: {psnr: 24.00, ssim: 0.861}
