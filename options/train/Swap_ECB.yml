# The paper's Table 10: Derain_Rain13K with ECB (Zhang et al.) in place of DMFEF.
# Data: eaformer prepare rain13k SOURCE
name: Swap_ECB
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  train:
    name: Rain13K
    type: RestorationDataset
    dataroot_lq: datasets/Rain13K/train/lq.lmdb
    dataroot_gt: datasets/Rain13K/train/gt.lmdb
    gt_size: 128
    batch_size_per_gpu: 4
    use_hflip: true
    use_vflip: true
    use_rot: false
    num_worker_per_gpu: 4
  val:  # Held out from the training images.
    name: Rain13K-val
    type: RestorationDataset
    dataroot_lq: datasets/Rain13K/val/lq.lmdb
    dataroot_gt: datasets/Rain13K/val/gt.lmdb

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
  pretrain_network_g: ~

train:
  total_iter: 300000
  progressive:  # These sizes replace the dataset's. Batches are per GPU; the authors used one.
    - {iters: 92000, gt_size: 128, batch_size: 4}
    - {iters: 64000, gt_size: 160, batch_size: 2}
    - {iters: 48000, gt_size: 192, batch_size: 2}
    - {iters: 36000, gt_size: 224, batch_size: 1}
    - {iters: 60000, gt_size: 256, batch_size: 1}
  optim_g: {type: AdamW, lr: 3.0e-4, betas: [0.9, 0.99], weight_decay: 1.0e-4}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-6}
  grad_clip: 0.01
  pixel_opt: {type: L1Loss, loss_weight: 1.0, reduction: mean}

val:
  val_freq: 4000
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: true}

logger:
  print_freq: 200
  save_checkpoint_freq: 4000
  use_tb_logger: true
