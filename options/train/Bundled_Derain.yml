# Trains the bundled `derain` model from random weights on one GPU. Data: docs/models.md
# Never add BSD400, which holds 75 of Rain100L's test scenes.
name: Bundled_Derain
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
    mix:
      - share: 36
        dataroot_gt: datasets/RainTrainL/train/gt.lmdb
        dataroot_lq: datasets/RainTrainL/train/lq.lmdb
        variety: {recolour: 0.15, detail: 0.3}
      - share: 36
        variety: {zoom: [0.55, 1.4], haze: 0.5, lens_blur: 0.15, grey: 0.05, detail: 0.6, recolour: 0.15}
        degradation:
          - {type: drizzle, quantize: true}
          - {type: rain, strength: [0, 0.3], chance: 0.1}
          - {type: jpeg, quality: [60, 98], chance: 0.7}
      - share: 23
        variety: {zoom: [0.55, 1.2], haze: 0.15, detail: 0.4, recolour: 0.15}
        degradation: [{type: rain, quantize: true}, {type: jpeg, quality: [70, 98], chance: 0.3}]
      - share: 5
        variety: {zoom: [0.55, 1.2], haze: 0.2, detail: 1}
        degradation: {type: none}
    gt_size: 160
    batch_size_per_gpu: 12
    use_hflip: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: RainTrainL-val
    type: RestorationDataset
    dataroot_gt: datasets/RainTrainL/val/gt.lmdb
    dataroot_lq: datasets/RainTrainL/val/lq.lmdb
  val_2:
    name: Rain
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: {type: rain, quantize: true}
  val_3:
    name: Drizzle
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: [{type: drizzle}, {type: jpeg}]

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [2, 2, 2, 1]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2

train:
  total_iter: 40000
  warmup_iter: 200
  optim_g: {type: Muon, lr: 2.0e-3, weight_decay: 0.03}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 0.2
  ema_decay: 0.999
  losses: [{type: PatchRMSELoss}]

val:
  val_freq: 5000
  protocol: rain

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
