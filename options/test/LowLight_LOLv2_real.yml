# Scores the weights from options/train/LowLight_LOLv2_real.yml.
name: LowLight_LOLv2_real
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: LOL-v2-real
    type: RestorationDataset
    dataroot_lq: datasets/LOL-v2-real/test/lq.lmdb
    dataroot_gt: datasets/LOL-v2-real/test/gt.lmdb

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
  pretrain_network_g: experiments/LowLight_LOLv2_real/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: lol
  gt_mean: false  # True adds scores after matching brightness to the clean image.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# No figure of the paper's is printed beside this set's. The paper has one for LOL-v2 (27.77 dB, SSIM 0.870),
# and does not say whether it is for the real or the synthetic subset.
