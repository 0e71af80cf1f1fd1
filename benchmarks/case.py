"""One measurement, alone in its process. `measure_case` starts it; the result comes back as JSON."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

# The fastest of up to this many calls counts. No further call starts after TIMEOUT_SECONDS.
MAX_CALL_COUNTS = {"cpu": 4, "cuda": 12}
TIMEOUT_SECONDS = 12


def measure_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure_case(**case: Any) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.case", json.dumps(case)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        print(case, process.stderr, sep="\n", file=sys.stderr, flush=True)
        return {"failed": (process.stderr.strip().splitlines() or [f"exit {process.returncode}"])[-1][:100]}
    return json.loads(process.stdout.splitlines()[-1])


def _run_case(
    task: str,
    device: str,
    implementation: str = "",
    height: int = 0,
    width: int = 0,
    batch: int = 1,
) -> Any:
    import torch

    from .implementations import Implementation

    def measure_fastest_call(call: Callable[[], object], min_call_count: int) -> float:
        times: list[float] = []
        while len(times) < min_call_count or (
            len(times) < MAX_CALL_COUNTS[device] and sum(times[1:]) + min(times) < TIMEOUT_SECONDS
        ):
            start = time.perf_counter()
            call()
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return min(times)

    def get_peak_bytes() -> int:
        if device == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    if task == "rate":
        # BLAS and the convolution library can differ twofold, and the floor is set by the better.
        size, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
        a = torch.rand(size, size, device=device, dtype=dtype)
        pixels = a.view(1, size // 32, 32, size).permute(0, 3, 1, 2)
        calls = lambda: a @ a, lambda: torch.conv2d(pixels, a[..., None, None])
        return {"multiply_adds_per_second": size**3 / min(measure_fastest_call(call, 10) for call in calls)}

    subject = Implementation(implementation, torch.device(device), training=task != "inference")
    image = torch.rand(batch, 3, height, width, device=device)
    if task == "saved":
        from eaformer_arch.training.model.memory import saved_bytes

        return {"bytes": saved_bytes(subject.net, lambda: subject.forward(image))}

    call = subject.prepare_inference(image) if task == "inference" else subject.prepare_training_step(image)
    # First calls compile, fill the memory pool and, on a GPU, warm up and capture graphs.
    min_call_count = 6 if device == "cuda" else 2 if subject.tunings or task == "training" else 1
    best = measure_fastest_call(call, min_call_count)
    return {"seconds": best, "bytes": get_peak_bytes()}


if __name__ == "__main__":
    print(json.dumps(_run_case(**json.loads(sys.argv[1]))))
