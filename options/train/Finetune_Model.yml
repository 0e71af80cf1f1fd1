# Fine-tunes a bundled model on your own pairs. `eaformer models` lists them: start from the nearest.
# The result inherits that model's terms and training sets. For rain, start from derain: denoise trained on
# 75 of Rain100L's test scenes.
# Data: eaformer prepare pairs --lq DEGRADED --gt CLEAN --name MyData
name: Finetune_Model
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
  pretrain_network_g: denoise

train:
  total_iter: 2000
  warmup_iter: 100  # The optimiser starts cold, and the weights do not.
  ema_decay: 0.999
  optim_g: {type: AdamW, lr: 2.0e-4, betas: [0.9, 0.99], weight_decay: 1.0e-4}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-6}
  grad_clip: 0.01
  pixel_opt: {type: L1Loss, loss_weight: 1.0, reduction: mean}

val:
  val_freq: 500
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: false}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: false}

logger:
  print_freq: 50
  save_checkpoint_freq: 500
  use_tb_logger: true
