# Scores the weights from train.yml on photos that they were not trained on.
name: Demo
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 0

datasets:
  test:
    name: Demo
    type: RestorationDataset
    dataroot_lq: datasets/Demo/test/lq.lmdb
    dataroot_gt: datasets/Demo/test/gt.lmdb

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 1, 1, 1]
  num_refinement_blocks: 0

path:
  pretrain_network_g: experiments/Demo/models/net_g_latest.pth

val:
  save_img: true
  suffix: restored
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}
