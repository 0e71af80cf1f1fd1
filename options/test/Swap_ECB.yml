# Scores the weights from options/train/Swap_ECB.yml.
name: Swap_ECB
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: Rain100L
    type: RestorationDataset
    dataroot_lq: datasets/Rain100L/test/lq.lmdb
    dataroot_gt: datasets/Rain100L/test/gt.lmdb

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
  edge_filter: ecb

path:
  pretrain_network_g: experiments/Swap_ECB/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  protocol: rain  # Luma, rounded as MATLAB rounds it.
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: true}

# The paper's figures, printed beside the measured ones.
paper:
  Rain100L: {psnr: 38.79}
