# Trains the bundled `denoise` model from random weights on one GPU. Data: docs/models.md
name: Bundled_Denoise
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
    mix:
      - share: 24  # A camera's native pixels are softer than a downscaled photo's, hence the zoom.
        variety: {zoom: [0.7, 2.6], grey: 0.05, recolour: 0.15, detail: 0.3}
        degradation: [{type: grain, quantize: true}, {type: jpeg, quality: [70, 99], chance: 0.55}]
      - share: 10  # Scanned prints.
        variety: {zoom: [0.35, 2], grey: 1, recolour: 0.2, detail: 0.6}
        degradation: [{type: grain, strength: [0.15, 1], quantize: true}, {type: jpeg, quality: [60, 99], chance: 0.6}]
      - share: 41
        dataroot_gt: datasets/BSD400/train/gt.lmdb
        degradation: {type: gaussian, sigma: [15, 35], quantize: true}
      - share: 22
        variety: {zoom: [0.6, 1.6], recolour: 0.3, grey: 0.05}
        degradation: {type: camera, white: 0.1}
      - share: 3
        variety: {zoom: [0.6, 1.1], detail: 0.8}
        degradation: {type: none}
    gt_size: 128
    batch_size_per_gpu: 16
    use_hflip: true
    use_rot: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: Grain
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: [{type: grain}, {type: jpeg, quality: [70, 99], chance: 0.55}]
  val_2:
    name: White
    type: RestorationDataset
    dataroot_gt: datasets/BSD400/val/gt.lmdb
    degradation: {type: gaussian, sigma: 25, quantize: true}

network_g:
  type: EAFormer
  dim: 24
  num_blocks: [2, 2, 1, 1]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2

train:
  total_iter: 40000
  warmup_iter: 200
  optim_g: {type: Muon, lr: 1.5e-3, weight_decay: 0.03}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 10
  ema_decay: 0.999
  losses: [{type: PatchLogMSELoss, ceiling: 41}]

val:
  val_freq: 5000
  protocol: rgb

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
