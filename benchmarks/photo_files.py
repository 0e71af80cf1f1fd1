"""What reading and writing a JPEG, with its metadata, adds to the time that the network takes.

python -m benchmarks.photo_files [--model denoise] [--size 4000 3000] [--cpu-time]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
from PIL.ExifTags import IFD, Base
from skimage import data

from eaformer_arch.inference.model_chain import ModelChain
from eaformer_arch.inference.source_image import SaveOptions, read_source_image, write_result


def write_camera_jpeg(path: Path, width: int, height: int) -> None:
    """A noisy photo, taken sideways, since turning it costs time too."""
    scene = np.array(PIL.Image.fromarray(data.coffee()).resize((width, height)))
    noisy = np.clip(scene + np.random.default_rng(0).normal(0, 6, scene.shape), 0, 255).astype(np.uint8)
    exif = PIL.Image.Exif()
    exif.update({Base.Orientation: 6, IFD.Exif: {Base.DateTimeOriginal: "2024:05:06 07:08:09"}})
    PIL.Image.fromarray(noisy).save(path, quality=92, exif=exif)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="denoise")
    parser.add_argument("--size", type=int, nargs=2, default=[4000, 3000])
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, as on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    pipeline = ModelChain(arguments.model)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "photo.jpg")
        write_camera_jpeg(source, *arguments.size)
        start = clock()
        source_image = read_source_image(source)
        reading = clock() - start
        source_image = source_image.restore_pixels(pipeline, source, lambda done: None)
        network = clock() - start - reading
        print(f"reading {reading:.2f} s, network {network:.2f} s")
        for suffix in ("png", "tif", "jpg", "webp"):
            start = clock()
            write_result(source_image, Path(scratch, f"result.{suffix}"), SaveOptions())
            writing = clock() - start
            print(f"{suffix}: writing {writing:.2f} s; both add {(reading + writing) / network:.1%}")


if __name__ == "__main__":
    main()
