"""Registers with BasicSR when BasicSR is imported, so that importing this package does not import it."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType


def register_with_basicsr() -> None:
    if "basicsr" in sys.modules:
        _register_classes(sys.modules["basicsr"])
    elif _BasicSRFinder not in sys.meta_path:
        sys.meta_path.insert(0, _BasicSRFinder)


def _register_classes(basicsr: ModuleType) -> None:
    # Restormer and NAFNet ship forks under the same name, which have no registries.
    if hasattr(basicsr, "train_pipeline"):
        import_module(".training.registration", __package__)


class _BasicSRLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # BasicSR 1.4.2 takes rgb_to_grayscale from a module that torchvision 0.17 removed. This is the
        # one workaround outside training/workarounds, since it must be in place before BasicSR loads.
        functional = import_module("torchvision.transforms.functional")
        sys.modules.setdefault("torchvision.transforms.functional_tensor", functional)
        super().exec_module(module)
        _register_classes(module)


class _BasicSRFinder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "basicsr":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _BasicSRLoader(name, spec.loader.path)
        return spec
