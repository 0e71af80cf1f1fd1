# Trains the bundled `desnow` model from random weights on one GPU. Data: docs/models.md
name: Bundled_Desnow
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
    variety: {zoom: [0.55, 1.3], haze: 0.1, detail: 0.5, recolour: 0.15}
    mix:
      - share: 75
        degradation: [{type: snow, quantize: true}, &jpeg {type: jpeg, quality: [70, 98], chance: 0.3}]
      - share: 15  # Two independent sets of flakes.
        degradation: [{type: snow, strength: [0, 0.7]}, {type: snow, strength: [0, 0.5], quantize: true}, *jpeg]
      - share: 10
        variety: {zoom: [0.55, 1.2], detail: 1}
        degradation: {type: none}
    gt_size: 160
    batch_size_per_gpu: 12
    use_hflip: true
    use_vflip: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: Snow
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: {type: snow, quantize: true}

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
  protocol: rgb

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
