# Trains the bundled `defocus` model from random weights on one GPU. Data: docs/models.md
name: Bundled_Defocus
model_type: EAFormerModel
manual_seed: 100

datasets:
  train:
    name: Photos
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/train/gt.lmdb
    variety: {zoom: [0.5, 1.4], lens_blur: 0.1, detail: 0.8, recolour: 0.1}
    mix:
      - share: 96
        degradation:
          - {type: defocus, radius: [1, 7.5], gamma: [1.6, 2.4], partly: 0.6}
          - {type: grain, strength: [0, 0.35], chance: 0.25}
          - {type: noise, sigma: [0, 2.5], quantize: true}
          - {type: processing, chance: 0.25}
          - {type: jpeg, quality: [75, 98], chance: 0.55}
      - share: 4
        degradation: {type: jpeg, quality: [85, 98], chance: 0.3}
    gt_size: 160
    batch_size_per_gpu: 12
    use_hflip: true
    use_rot: true
    num_worker_per_gpu: 12
    cache: true
  val_1:
    name: Defocus
    type: RestorationDataset
    dataroot_gt: datasets/OpenPhotos/val/gt.lmdb
    degradation: [{type: defocus}, {type: noise, sigma: 1.5}, {type: jpeg, quality: [80, 98]}]

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 3, 3, 1]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2

train:
  total_iter: 40000
  warmup_iter: 200
  optim_g: {type: Muon, lr: 2.0e-3, weight_decay: 0.03}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 0.3
  ema_decay: 0.999
  losses: [{type: PatchRMSELoss}, {type: FFTLoss, loss_weight: 3, norm: ortho}]

val:
  val_freq: 5000
  protocol: rgb

logger:
  print_freq: 500
  save_checkpoint_freq: 5000
  keep_checkpoints: 2
