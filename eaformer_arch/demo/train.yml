# The demo's training run: a small EAFormer, for less than a minute on one core.
name: Demo
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: Demo
    type: RestorationDataset
    dataroot_lq: datasets/Demo/train/lq.lmdb
    dataroot_gt: datasets/Demo/train/gt.lmdb
    gt_size: 32
    batch_size_per_gpu: 4
    use_hflip: true
    use_vflip: true
    use_rot: false
    num_worker_per_gpu: 0
  val:  # Crops of the training photos.
    name: Demo-val
    type: RestorationDataset
    dataroot_lq: datasets/Demo/val/lq.lmdb
    dataroot_gt: datasets/Demo/val/gt.lmdb

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 1, 1, 1]
  num_refinement_blocks: 0

train:
  total_iter: 500
  optim_g: {type: AdamW, lr: 3.0e-3, betas: [0.9, 0.99], weight_decay: 1.0e-4}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-6}
  warmup_iter: 20
  grad_clip: 0.01
  pixel_opt: {type: L1Loss}

val:
  val_freq: 300
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 50
  save_checkpoint_freq: 1000
  use_tb_logger: true
