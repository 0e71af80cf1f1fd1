# Scores the weights from options/train/Bundled_LowLight.yml.
# For the bundled model itself, add --force_yml path:pretrain_network_g=lowlight
name: Bundled_LowLight
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:
    name: LOL-v1
    type: RestorationDataset
    dataroot_lq: datasets/LOL-v1/test/lq.lmdb
    dataroot_gt: datasets/LOL-v1/test/gt.lmdb

network_g:
  type: EAFormer
  dim: 16
  num_blocks: [1, 1, 2, 2]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2
  bias: true

path:
  pretrain_network_g: experiments/Bundled_LowLight/models/net_g_best.pth

val:
  save_img: true
  protocol: lol
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}

# The paper's figures, for its full-size network.
paper:
  LOL-v1: {psnr: 24.00, ssim: 0.861}
