# The paper's Tables 9 and 10 at a size that a CPU can train. benchmarks/ablation.py runs each variant.
# Data: eaformer prepare pairs --lq RAINY --gt CLEAN --name RainPairs --val 20
name: Ablation_Small
model_type: EAFormerModel
manual_seed: 1

datasets:
  train:
    name: RainPairs
    type: RestorationDataset
    dataroot_lq: datasets/RainPairs/train/lq.lmdb
    dataroot_gt: datasets/RainPairs/train/gt.lmdb
    gt_size: 48
    batch_size_per_gpu: 4
    use_hflip: true
    num_worker_per_gpu: 0
    cache: true

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 1, 1, 1]
  num_refinement_blocks: 1

train:
  total_iter: 1500
  warmup_iter: 30
  optim_g: {type: Muon, lr: 4.0e-3, weight_decay: 0.03}  # In so few steps it gets much further than AdamW.
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-5}
  grad_clip: 0.1
  pixel_opt: {type: L1Loss}

logger:
  use_tb_logger: false
