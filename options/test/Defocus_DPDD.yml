# Scores the weights from options/train/Defocus_DPDD.yml.
name: Defocus_DPDD
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: DPDD
    type: RestorationDataset
    dataroot_lq: datasets/DPDD/test/lq.lmdb
    dataroot_gt: datasets/DPDD/test/gt.lmdb
    bit_depth: 8  # The benchmark reads its 16-bit files as 8-bit.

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
  pretrain_network_g: experiments/Defocus_DPDD/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: dpdd  # Unrounded scores, with MAE and LPIPS.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  DPDD: {psnr: 26.23, ssim: 0.821, mae: 0.037, lpips: 0.171}
  DPDD/indoor: {psnr: 29.09, ssim: 0.885, mae: 0.024, lpips: 0.142}
  DPDD/outdoor: {psnr: 23.47, ssim: 0.754, mae: 0.049, lpips: 0.199}
