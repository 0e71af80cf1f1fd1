"""`eaformer prepare gopro` against the usual two steps, and at ten times the images.

    python -m benchmarks.prepare [--pairs 24]

The usual way cuts PNG patches in a process pool, then calls BasicSR's `make_lmdb_from_imgs` with its
parallel reader. Both ways get every core and the same 1280×720 frames. Only the command pays for starting
Python.
"""

import argparse
import contextlib
import io
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

import cv2
import psutil

from eaformer_arch.files.threads import count_usable_cores

from .frames import ROLES, make_frames

CORNERS = [(top, left) for top in (0, 208) for left in (0, 256, 512, 768)]


def run_command(source: Path, out: Path) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    command = [
        Path(sys.executable).with_name("eaformer"),
        "prepare",
        "gopro",
        source,
        "--out",
        out,
        "--val",
        "0",
    ]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit("eaformer prepare failed")
    return time.perf_counter() - start, peak / 1e6


def write_patches(frame: Path, directory: Path) -> None:
    pixels = cv2.imread(str(frame))
    assert pixels is not None
    for n, (top, left) in enumerate(CORNERS, 1):
        cv2.imwrite(str(directory / f"{frame.stem}-{n}.png"), pixels[top : top + 512, left : left + 512])


def run_baseline(source: Path, out: Path) -> float:
    import eaformer_arch  # noqa: F401  (BasicSR cannot be imported without its shim)

    from basicsr.utils.lmdb_util import make_lmdb_from_imgs  # isort: skip

    start = time.perf_counter()
    for role in ROLES:
        directory = out / role
        directory.mkdir(parents=True)
        with multiprocessing.Pool(count_usable_cores()) as pool:
            pool.starmap(write_patches, [(frame, directory) for frame in (source / "train" / role).iterdir()])
        patches = sorted(directory.iterdir())
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            make_lmdb_from_imgs(
                str(directory),
                str(directory.with_suffix(".lmdb")),
                [patch.name for patch in patches],
                [patch.stem for patch in patches],
                multiprocessing_read=True,
                n_thread=count_usable_cores(),
            )
    return time.perf_counter() - start


def count_megabytes(directory: Path) -> float:
    return sum(file.stat().st_size for file in directory.rglob("data.mdb")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=24, help="frames in the smaller run")
    pairs = parser.parse_args().pairs
    print(f"{count_usable_cores()} cores, 8 patches of 512×512 per frame\n")
    print(
        "| Pairs | Usual way, s | Ours, s | Ratio | Our peak memory, MB | Usual LMDBs, MB | Our LMDBs, MB |"
    )
    print("|---|---|---|---|---|---|---|")
    for count in (pairs, 10 * pairs):
        with tempfile.TemporaryDirectory() as temporary:
            source, command_output, baseline_output = (
                Path(temporary, name) for name in ("source", "ours", "usual")
            )
            make_frames(source, count)
            seconds, peak = run_command(source, command_output)
            baseline = run_baseline(source, baseline_output)
            sizes = (
                f"{count_megabytes(baseline_output):.0f} | "
                f"{count_megabytes(command_output / 'GoPro' / 'train'):.0f}"
            )
        print(
            f"| {count} | {baseline:.1f} | {seconds:.1f} | {baseline / seconds:.1f}× | {peak:.0f} | {sizes} |"
        )


if __name__ == "__main__":
    main()
