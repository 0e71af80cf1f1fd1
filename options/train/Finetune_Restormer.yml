# Fine-tunes Restormer's published weights as an EAFormer, on your own pairs.
# Weights: the file nearest to your task, from github.com/swz30/Restormer/releases/tag/v1.0
# Data: eaformer prepare pairs --lq DEGRADED --gt CLEAN --name MyData
name: Finetune_Restormer
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  train:
    name: MyData
    type: RestorationDataset
    dataroot_lq: datasets/MyData/train/lq.lmdb
    dataroot_gt: datasets/MyData/train/gt.lmdb
    gt_size: 128
    batch_size_per_gpu: 4
    use_hflip: true
    use_vflip: true
    use_rot: false
    num_worker_per_gpu: 4
  val:  # Held out from the training images.
    name: MyData-val
    type: RestorationDataset
    dataroot_lq: datasets/MyData/val/lq.lmdb
    dataroot_gt: datasets/MyData/val/gt.lmdb

network_g:
  type: EAFormer  # Its shape comes from the weights.

path:
  pretrain_network_g: pretrained/motion_deblurring.pth

train:
  total_iter: 20000
  warmup_iter: 500  # The optimiser starts cold, and the weights do not.
  ema_decay: 0.999
  optim_g: {type: AdamW, lr: 5.0e-5, betas: [0.9, 0.99], weight_decay: 1.0e-4}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-6}
  grad_clip: 0.01
  pixel_opt: {type: L1Loss, loss_weight: 1.0, reduction: mean}

val:
  val_freq: 2000
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

logger:
  print_freq: 200
  save_checkpoint_freq: 2000
  use_tb_logger: true
