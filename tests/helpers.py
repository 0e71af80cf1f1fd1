from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

TINY = {"dim": 8, "num_blocks": [1, 1, 1, 1], "num_refinement_blocks": 1, "heads": [1, 2, 2, 4]}


def randomise(module, seed=0):
    """Move every parameter off its starting value, so that no zero or one hides a term."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if name.endswith("weight") and parameter.ndim > 1:
                parameter.copy_(noise * 0.6 * parameter[0].numel() ** -0.5)
            elif name.endswith(("weight", "temperature")):
                parameter.copy_(1 + 0.3 * noise)
            else:
                parameter.copy_(noise * (0.1 if name.endswith("bias") else 0.5))
    return module


class Operations(TorchDispatchMode):
    """Counts the operations that are not views, by name, and the elements that they write."""

    def __init__(self):
        super().__init__()
        self.counts, self.shapes, self.elements = Counter(), {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if not (function.is_view or name == "_unsafe_view"):
            self.counts[name] += 1
            if isinstance(result, torch.Tensor):
                self.shapes[name] = result.shape
                self.elements += result.numel()
        return result
