# Scores the weights from options/train/Ablation_Small.yml, on the pairs that were held out.
name: Ablation_Small
model_type: EAFormerModel

datasets:
  test_1:
    name: RainPairs-val
    type: RestorationDataset
    dataroot_lq: datasets/RainPairs/val/lq.lmdb
    dataroot_gt: datasets/RainPairs/val/gt.lmdb

network_g:
  type: EAFormer

path:
  pretrain_network_g: experiments/Ablation_Small/models/net_g_latest.pth

val:
  protocol: rain
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: true}
