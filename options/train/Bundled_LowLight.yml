# Trains the bundled `lowlight` model from random weights on one GPU. Data: docs/models.md
name: Bundled_LowLight
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/BSD400/train/gt.lmdb  # Whole scenes, nearly all well exposed.
    variety: {tint: 0.15}
    mix:
      - share: 56
        dataroot_gt: datasets/LOL-v1/train/gt.lmdb
        dataroot_lq: datasets/LOL-v1/train/lq.lmdb
        variety: {}
      - share: 13
        degradation:
          - {type: shadows, quantize: true}
          - &crush {type: crush, chance: 0.5}
          - &jpeg {type: jpeg, quality: [60, 98], chance: 0.7}
      - share: 7
        variety: {}
        degradation: [{type: backlight, quantize: true}, *crush, *jpeg]
      - share: 9  # Night skies, which stay dark.
        variety: {night: 1, tint: 0.6}
        degradation:
          - {type: shadows, strength: [0, 0.7], quantize: true}
          - {type: grain, strength: [0, 0.3], chance: 0.4}
          - *crush
          - {type: jpeg, quality: [50, 95], chance: 0.9}
      - share: 1
        degradation: [{type: lowlight, quantize: true}, *crush, *jpeg]
      - share: 9
        variety: {night: 0.1, tint: 0.15}
        degradation: {type: none}
      - share: 5  # Includes intentionally dark photos.
        dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
        variety: {zoom: [0.4, 0.8]}
        degradation: {type: jpeg, quality: [75, 98], chance: 0.5}
    gt_size: 320
    batch_size_per_gpu: 8
    use_hflip: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: LOL-v1-val
    type: RestorationDataset
    dataroot_gt: datasets/LOL-v1/val/gt.lmdb
    dataroot_lq: datasets/LOL-v1/val/lq.lmdb
  val_2:
    name: Shadows
    type: RestorationDataset
    dataroot_gt: datasets/BSD400/val/gt.lmdb
    degradation: {type: shadows, quantize: true}
  val_3:
    name: Backlight
    type: RestorationDataset
    dataroot_gt: datasets/BSD400/val/gt.lmdb
    degradation: {type: backlight, quantize: true}

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 1, 2, 2]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2
  bias: true  # Without biases, the normalisation layers discard the exposure.

train:
  total_iter: 20000
  warmup_iter: 200
  optim_g: {type: Muon, lr: 1.5e-3, weight_decay: 0.03}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 0.5
  ema_decay: 0.999
  losses: [{type: PatchRMSELoss, matched_weight: 0.5}, {type: BurnOutLoss, loss_weight: 5}]

val:
  val_freq: 5000
  protocol: rgb

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
