"""Every benchmark as data. A split's layouts are tried in order, the publisher's first."""

from pathlib import Path
from shlex import quote

from eaformer_arch.data.patch_grid import PatchGrid

from .layouts import SPLITS, Benchmark, Layout, Split

DEFAULT_PATCH_GRID = PatchGrid(512, stride=416, min_image_size=800)
FLAT = Layout(None, "<id>", generic=True)


def _make_layout(parent: str, lq: str = "input", gt: str = "target") -> Layout:
    return Layout(f"{parent}{lq}/<id>", f"{parent}{gt}/<id>", generic=not parent)


INPUT_TARGET = _make_layout("")
JORDER = Layout("{rainy/,}rain-<id>", "norain-<id>", generic=True)


def _make_gopro_layouts(split: str) -> tuple[Layout, ...]:
    return (
        Layout(f"{split}/<scene>/blur/<id>", f"{split}/<scene>/sharp/<id>", name="<scene>-<id>"),
        _make_layout(split + "/{GoPro/,}", "{input,blur}", "{target,sharp}"),
        _make_layout("", "{input,blur}", "{target,sharp}"),
    )


def _make_realblur_benchmark(variant: str) -> Benchmark:
    def make_layouts(split: str) -> tuple[Layout, ...]:
        listing = f"RealBlur_{variant}_{split}_list.txt"
        return (
            Layout("<scene>/blur/blur_<id>", "<scene>/gt/gt_<id>", name="<scene>-<id>", listing=listing),
            _make_layout(
                f"{split}/{{RealBlur_{variant}/,RealBlur-{variant}/,}}", "{input,blur}", "{target,sharp}"
            ),
        )

    denoised = "_BM3D" if variant == "R" else ""
    return Benchmark(
        f"RealBlur-{variant}",
        "https://github.com/rimchang/RealBlur",
        {
            "train": Split(3758, make_layouts("train")),
            "test": Split(980, (*make_layouts("test"), INPUT_TARGET)),
        },
        aliases=(f"RealBlur-{variant}{denoised}_ECC_IMCORR_centroid_itensity_ref",),
        scene_pattern=r"^(scene\d+)",
    )


def _make_dpdd_layouts(split: str) -> tuple[Layout, ...]:
    return (
        Layout(f"{split}_c/source/<id>", f"{split}_c/target/<id>", rule="neighbours"),
        Layout(split + "/{DPDD/,}inputC/<id>", split + "/{DPDD/,}target/<id>", rule="neighbours"),
        Layout("inputC/<id>", "target/<id>", rule="neighbours", generic=True),
    )


def _make_csd_layouts(directory: str) -> tuple[Layout, ...]:
    return _make_layout(f"{directory}/", "Snow", "Gt"), _make_layout("", "Snow", "Gt")


def _make_lol_v1_layouts(directory: str, split: str) -> tuple[Layout, ...]:
    roles = "{low,input}", "{high,target}"
    return (
        _make_layout(f"{directory}/", *roles),
        _make_layout(f"{split}/", *roles),
        _make_layout("", *roles),
    )


def _make_lol_v2_layouts(split: str) -> tuple[Layout, ...]:
    lq, gt = "Low/{low,}<id>", "Normal/{normal,}<id>"
    return Layout(f"{split}/{lq}", f"{split}/{gt}"), Layout(lq, gt, generic=True)


_JORDER_SITE = "https://www.icst.pku.edu.cn/struct/Projects/joint_rain_removal.html"
_FFDNET = "https://github.com/cszn/FFDNet"
_LOL_V2_SITE = "https://github.com/flyywh/CVPR-2020-Semi-Low-Light"
_SIDD_DIRECTORIES = "input{_crops,}", "{target,target_crops,gt_crops,groundtruth}"
_NOT_A_COPY = r"[^()]*"  # early copies of Test2800 hold a stray `926_10(1).jpg`

# fmt: off
_ALL = (
    Benchmark("Rain13K", "https://github.com/kuijiang94/MSPFN", {"train": Split(13711, (INPUT_TARGET,))}),
    Benchmark("Test100", "https://github.com/hezhangsprinter/ID-CGAN", {
        "test": Split(98, (Layout("test_syn/<id>", "test_syn/<id>", rule="clean on the left"), INPUT_TARGET)),
    }),
    Benchmark("Rain100L", _JORDER_SITE, {"test": Split(100, (JORDER, INPUT_TARGET))}),
    Benchmark("Rain100H", _JORDER_SITE, {"test": Split(100, (JORDER, INPUT_TARGET))}),
    Benchmark("Test1200", "https://github.com/hezhangsprinter/DID-MDN", {
        "test": Split(1200, (
            Layout("DID-MDN-test{1,}/<id>", "DID-MDN-test{1,}/<id>", rule="clean on the right"),
            INPUT_TARGET,
        )),
    }, size=(512, 512)),
    Benchmark("Test2800", "https://xueyangfu.github.io/projects/cvpr2017.html", {
        "test": Split(2800, (
            Layout("{training/,testing/,}rainy_image/<id>_<draw>",
                   "{training/,testing/,}ground{_, }truth/<id>",
                   name_pattern=r"((?!800)[89]\d\d|1000)(_\d+)?"),
            Layout("input/<id>", "target/<id>", generic=True, name_pattern=_NOT_A_COPY),
        )),
    }),
    Benchmark("GoPro", "https://seungjunnah.github.io/Datasets/gopro", {
        "train": Split(2103, _make_gopro_layouts("train")),
        "test": Split(1111, _make_gopro_layouts("test")),
    }, aliases=("GOPRO_Large",), patches=PatchGrid(512, stride=256), size=(1280, 720),
       scene_pattern=r"^(GOPR\d+|.+(?=-))"),
    Benchmark("HIDE", "https://github.com/joanshen0508/HA_deblur", {
        "test": Split(2025, (
            Layout("test/{test-close-ups,test-long-shot}/<id>", "GT/<id>",
                   allow_unpaired_clean=True, optional_text=".MP4"),
            Layout("{input,blur}/<id>", "{target,sharp}/<id>", generic=True, optional_text=".MP4"),
        )),
    }, aliases=("HIDE_dataset",), size=(1280, 720)),
    _make_realblur_benchmark("R"),
    _make_realblur_benchmark("J"),
    Benchmark("DPDD", "https://github.com/Abdullah-Abuolaim/defocus-deblurring-dual-pixel", {
        "train": Split(350, _make_dpdd_layouts("train")),
        "val": Split(74, _make_dpdd_layouts("val")),
        "test": Split(76, _make_dpdd_layouts("test")),
    }, patches=PatchGrid(512, stride=204, drop_fraction=0.3), size=(1680, 1120),
       groups=("indoor", "outdoor")),
    Benchmark("DIV2K", "https://data.vision.ee.ethz.ch/cvl/DIV2K", {
        "train": Split(800, (Layout(None, "DIV2K_train_HR/<id>"), FLAT)),
    }, aliases=("DIV2K_train_HR",), patches=DEFAULT_PATCH_GRID),
    Benchmark("Flickr2K", "https://cv.snu.ac.kr/research/EDSR/Flickr2K.tar", {
        "train": Split(2650, (Layout(None, "Flickr2K_HR/<id>"), FLAT)),
    }, aliases=("Flickr2K_HR",), patches=DEFAULT_PATCH_GRID),
    Benchmark("WED", "https://ivc.uwaterloo.ca/database/WaterlooExploration", {
        "train": Split(4744, (Layout(None, "pristine_images/<id>"), FLAT)),
    }, aliases=("WaterlooED",), patches=DEFAULT_PATCH_GRID),
    Benchmark("BSD400",
              "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/resources.html", {
        "train": Split(400, (Layout(None, "images/{train,test}/<id>"), FLAT)),  # `val` holds CBSD68
    }, aliases=("BSDS500",), patches=DEFAULT_PATCH_GRID),
    Benchmark("Set12", _FFDNET, {"test": Split(12, (FLAT,))}, gray=True),
    Benchmark("BSD68", _FFDNET, {"test": Split(68, (FLAT,))}, aliases=("Set68",), size=(481, 321), gray=True),
    Benchmark("Urban100", "https://github.com/jbhuang0604/SelfExSR", {
        "test": Split(100, (
            Layout(None, "image_SRF_4/<id>_SRF_4_HR", name="<id>"),
            # the others are smaller
            Layout(None, "<id>", generic=True, name_pattern=r"(?!.*_SRF_(?!4_HR)).*"),
        )),
    }, gray_copy=True),
    Benchmark("CBSD68", _FFDNET, {"test": Split(68, (FLAT,))}, size=(481, 321)),
    Benchmark("Kodak24", "https://r0k.us/graphics/kodak", {"test": Split(24, (FLAT,))},
            aliases=("Kodak",), size=(768, 512)),
    Benchmark("McMaster", _FFDNET, {"test": Split(18, (FLAT,))}, aliases=("McM",), size=(500, 500)),
    Benchmark("SIDD", "https://abdokamel.github.io/sidd", {
        "train": Split(320, (
            Layout("<scene>/<prefix>NOISY_SRGB_<id>", "<scene>/<prefix>GT_SRGB_<id>", name="<scene>-<id>"),
            _make_layout("train/{SIDD/,}", *_SIDD_DIRECTORIES),
        )),
        "test": Split(1280, (
            Layout("ValidationNoisyBlocksSrgb", "ValidationGtBlocksSrgb", rule="blocks"),
            _make_layout("{val,test}/{SIDD/,}", *_SIDD_DIRECTORIES),
        )),
    }, patches=PatchGrid(512, stride=384), size=(256, 256),
       # 0001_002_S6_… is the first capture, of scene 2. Some copies keep only the capture's number.
       scene_pattern=r"^\d{4}_(\d{3})_|^(\d+)"),
    Benchmark("CSD", "https://github.com/weitingchen83/ICCV2021-Single-Image-Desnowing-HDCWNet", {
        "train": Split(8000, _make_csd_layouts("{Train,train2500}")),
        "test": Split(2000, _make_csd_layouts("{Test,test2000}")),
    }, size=(640, 480)),
    Benchmark("LOL-v1", "https://daooshee.github.io/BMVC2018website", {
        "train": Split(485, _make_lol_v1_layouts("our485", "Train")),
        "test": Split(15, _make_lol_v1_layouts("eval15", "Test")),
    }, aliases=("LOLdataset", "our485", "eval15"), size=(600, 400), crop_val=False),
    Benchmark("LOL-v2-real", _LOL_V2_SITE, {
        "train": Split(689, _make_lol_v2_layouts("Train")),
        "test": Split(100, _make_lol_v2_layouts("Test")),
    }, aliases=("Real_captured",), size=(600, 400), crop_val=False),
    Benchmark("LOL-v2-synthetic", _LOL_V2_SITE, {
        "train": Split(900, _make_lol_v2_layouts("Train")),
        "test": Split(100, _make_lol_v2_layouts("Test")),
    }, aliases=("Synthetic",), size=(384, 384), crop_val=False),
)
# fmt: on

DATASETS = {dataset.name.lower(): dataset for dataset in _ALL}


def get_prepare_command(path: str | Path) -> str | None:
    """Return the command that creates `<out>/<Set>/<split>/<role>.lmdb`, or None for any other path."""
    split = Path(path).parent
    if Path(path).suffix != ".lmdb" or split.name not in SPLITS or not split.parent.name:
        return None
    name, out = split.parent.name, split.parent.parent
    out_flag = "" if out.resolve() == Path("datasets").resolve() else f" --out {quote(str(out))}"
    dataset = DATASETS.get(name.lower())
    if dataset and dataset.name == name:
        return f"eaformer prepare {name.lower()} SOURCE{out_flag}"
    split_flag = " --split test" if split.name == "test" else ""
    return f"eaformer prepare pairs --lq DEGRADED --gt CLEAN --name {quote(name)}{split_flag}{out_flag}"
