# Trains the bundled `deblur` model from random weights on one GPU. Data: docs/models.md
name: Bundled_Deblur
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
    variety: {zoom: [0.65, 1.7], lens_blur: 0.35, detail: 0.8, recolour: 0.1}
    mix:
      - share: 24  # Averaged video frames.
        degradation:
          - &video {type: blur, length: [2, 42], frames: [7, 15], objects: 0.35, gamma: [1, 2.2], quantize: true}
      - share: 6
        dataroot_gt: datasets/GoPro/train/gt.lmdb
        variety: {zoom: [0.7, 1.2], detail: 0.8, recolour: 0.4}
        degradation: *video
      - share: 20  # A camera's JPEG files.
        degradation:
          - {type: blur, length: [3, 36], objects: 0.2, partly: 0.1, gamma: [1.6, 2.4]}
          - {type: grain, strength: [0, 0.4], chance: 0.3}
          - {type: noise, sigma: [0, 2.5]}
          - {type: processing, chance: 0.7}
          - {type: jpeg, quality: [72, 98], chance: 0.8, quantize: true}
      - share: 32  # Trajectories that reverse.
        variety: {zoom: [0.6, 1.3], lens_blur: 0.1, detail: 0.9}
        degradation:
          - {type: blur, length: [10, 52], tremor: [1, 5], gamma: [1, 2.2]}
          - {type: noise, sigma: [0, 2], quantize: true}
          - {type: processing, chance: 0.1}
          - {type: jpeg, quality: [80, 98], chance: 0.2}
      - share: 14
        dataroot_gt: datasets/GoPro/train/gt.lmdb
        dataroot_lq: datasets/GoPro/train/lq.lmdb
        variety: {zoom: [0.55, 1.15], detail: 0.7, recolour: 0.4}
      - share: 4
        degradation: {type: jpeg, quality: [85, 98], chance: 0.3}
    gt_size: 192
    batch_size_per_gpu: 10
    use_hflip: true
    use_rot: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: GoPro-val
    type: RestorationDataset
    dataroot_gt: datasets/GoPro/val/gt.lmdb
    dataroot_lq: datasets/GoPro/val/lq.lmdb
  val_2:
    name: Drift
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: [{type: blur, length: [8, 28]}, {type: noise, sigma: 1, quantize: true}]
  val_3:
    name: Tremor
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: [{type: blur, length: [15, 45], tremor: [1, 5]}, {type: noise, sigma: 1, quantize: true}]

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 3, 6, 3]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2

train:
  total_iter: 60000
  warmup_iter: 200
  optim_g: {type: Muon, lr: 2.0e-3, weight_decay: 0.03}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 0.3
  ema_decay: 0.999
  losses: [{type: PatchRMSELoss}, {type: FFTLoss, loss_weight: 2, norm: ortho}]

val:
  val_freq: 5000
  protocol: rgb

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
