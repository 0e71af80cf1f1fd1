"""What `eaformer app` adds to the CPU time of `eaformer restore`, on one JPEG. It needs Chromium.

python -m benchmarks.app [--model denoise] [--size 4000 3000]

Both are counted from the start of their process. The browser's own time is not counted. They run side by
side, so that a shared machine's changes of speed fall on both.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import psutil

from .browser import EAFORMER, PageDriver, launch_app, launch_chromium
from .photo_files import write_camera_jpeg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="denoise")
    parser.add_argument("--size", type=int, nargs=2, default=[4000, 3000])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "photo.jpg"), Path(scratch, "photo.png")
        write_camera_jpeg(source, *arguments.size)
        with launch_app("-m", arguments.model) as (process, url), launch_chromium() as browser:

            def get_cpu_seconds() -> float:
                return sum(psutil.Process(process.pid).cpu_times()[:4])

            driver = PageDriver(browser.new_page(), url, timeout_seconds=3600)
            started = get_cpu_seconds()
            driver.upload_files(source)
            previewed = get_cpu_seconds()
            command_process = subprocess.Popen(
                [*EAFORMER, "restore", source, "-m", arguments.model, "-o", result]
            )
            driver.run_job()
            command = sum(os.wait4(command_process.pid, 0)[2][:2])
            same = driver.download_file()[1] == result.read_bytes()
            app = get_cpu_seconds()
    print(f"command: {command:.1f} s")
    print(f"app: {app:.1f} s, of which starting {started:.1f} and the preview {previewed - started:.1f}")
    print(f"the app adds {app / command - 1:.1%}; its file is {'the same' if same else 'DIFFERENT'}")


if __name__ == "__main__":
    main()
