"""The paper's Tables 9 and 10 at a small scale: each variant of Ablation_Small.yml, with three seeds.

    python -m benchmarks.ablation [--steps 1500] [--precision bfloat16]

It reads datasets/RainPairs in the current directory, and continues from where it stopped.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from eaformer_arch.cli.compare import compare_results
from eaformer_arch.training import launcher

OPTIONS = Path(__file__).parents[1] / "options"
SEEDS = (1, 2, 3)
# Each variant's change to `network_g`.
VARIANTS = {
    "Full": "type=EAFormer",
    "A-no-DMFEF": "use_dmfef=false",
    "B-no-BDCA": "use_bdca=false",
    "C-no-AFNM": "use_afnm=false",
    "ECB-for-DMFEF": "edge_filter=ecb",
    "AFLB-for-AFNM": "navigator=aflb",
    "Restormer": "type=Restormer",
}


def run_variant(variant: str, seed: int, steps: int, precision: str) -> Path:
    name = f"{variant}-{steps}-{precision}_seed{seed}"
    directory = Path("results", name)
    if not (directory / "summary.json").exists():
        shared = ["--force_yml", f"name={name}", f"network_g:{VARIANTS[variant]}"]
        training = [f"manual_seed={seed}", f"train:total_iter={steps}", f"train:precision={precision}"]
        weights = f"path:pretrain_network_g=experiments/{name}/models/net_g_latest.pth"
        launcher.train(["-opt", f"{OPTIONS}/train/Ablation_Small.yml", "--auto_resume", *shared, *training])
        launcher.test(["-opt", f"{OPTIONS}/test/Ablation_Small.yml", *shared, weights])
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        runs = [
            f"{variant}={run_variant(variant, seed, arguments.steps, arguments.precision)}"
            for seed in SEEDS
            for variant in VARIANTS
        ]
    compare_results(runs)


if __name__ == "__main__":
    main()
