# Scores the weights from options/train/Bundled_Denoise.yml.
# For the bundled model itself, add --force_yml path:pretrain_network_g=denoise
name: Bundled_Denoise
model_type: EAFormerModel
scale: 1
num_gpu: auto
manual_seed: 100

datasets:
  test_1:  # The benchmark's noise, then rounded and clipped to 8 bits as in a file.
    name: CBSD68
    type: RestorationDataset
    dataroot_gt: datasets/CBSD68/test/gt.lmdb
    degradation: {type: gaussian, sigma: 25, quantize: true}

network_g:
  type: EAFormer
  dim: 24
  num_blocks: [2, 2, 1, 1]
  num_refinement_blocks: 0
  ffn_expansion_factor: 2

path:
  pretrain_network_g: experiments/Bundled_Denoise/models/net_g_best.pth

val:
  save_img: true
  protocol: gaussian
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}
