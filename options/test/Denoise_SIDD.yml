# Scores the weights from options/train/Denoise_SIDD.yml.
name: Denoise_SIDD
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: SIDD
    type: RestorationDataset
    dataroot_lq: datasets/SIDD/test/lq.lmdb
    dataroot_gt: datasets/SIDD/test/gt.lmdb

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
  pretrain_network_g: experiments/Denoise_SIDD/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: sidd  # Unrounded scores of the 1,280 validation blocks.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones.
paper:
  SIDD: {psnr: 40.06}
