# Scores the weights from options/train/Desnow_CSD.yml.
name: Desnow_CSD
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: CSD
    type: RestorationDataset
    dataroot_lq: datasets/CSD/test/lq.lmdb
    dataroot_gt: datasets/CSD/test/gt.lmdb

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
  pretrain_network_g: experiments/Desnow_CSD/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: csd  # Unrounded scores, with SSIM both pooled and plain.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

# The paper's figures, printed beside the measured ones. It does not say which SSIM it uses.
paper:
  CSD: {psnr: 38.55, ssim: 0.992}
