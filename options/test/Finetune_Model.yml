# Scores the weights from options/train/Finetune_Model.yml.
# Sets that have not been prepared are named and left out.
name: Finetune_Model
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
  type: EAFormer  # Its shape comes from the weights.

path:
  pretrain_network_g: experiments/Finetune_Model/models/net_g_latest.pth

val:
  save_img: true
  suffix: ~
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}
