# Scores the weights from options/train/OwnData.yml.
# Sets that have not been prepared are named and left out.
name: OwnData
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: MyData
    type: RestorationDataset
    dataroot_lq: datasets/MyData/test/lq.lmdb
    dataroot_gt: datasets/MyData/test/gt.lmdb
  test_2:
    name: MyData-val
    type: RestorationDataset
    dataroot_lq: datasets/MyData/val/lq.lmdb
    dataroot_gt: datasets/MyData/val/gt.lmdb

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
  pretrain_network_g: experiments/OwnData/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}
