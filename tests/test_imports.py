"""Importing is cheap, runs one way, and joins BasicSR in whatever order it happens."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each package imports only from the lines below its own.
LAYERS = [
    ["cli", "app", "demo"],
    ["training"],
    ["inspection"],
    ["evaluation"],
    ["inference"],
    ["datasets_prep"],
    ["acceleration"],
    ["weights"],
    ["data"],
    ["degradations"],
    ["files"],
    ["network"],
    ["errors"],
]
PACKAGES = [package_name for layer in LAYERS for package_name in layer]
WITHOUT_TORCH = {"datasets_prep", "data", "degradations", "files", "errors"}
# Loose modules that join the package to other programs, and so are above every layer.
ENTRY_POINTS = {"__init__", "__main__", "installer", "offline", "plugin", "spandrel"}
REGISTERED = """
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, METRIC_REGISTRY, MODEL_REGISTRY
assert ARCH_REGISTRY.get("EAFormer") is eaformer_arch.EAFormer
assert "EAFormerModel" in MODEL_REGISTRY and "RestorationDataset" in DATASET_REGISTRY
assert "calculate_rain_psnr" in METRIC_REGISTRY
"""


def run_code(code, cwd):
    subprocess.run([sys.executable, "-c", code], check=True, cwd=cwd)


def iter_imported_packages(path):
    """Top-level packages, and for this project's modules their subpackage of eaformer_arch."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            package = list(path.relative_to(ROOT).parts[:-level]) if level else []
            module = node.module.split(".") if getattr(node, "module", None) else []
            for alias in node.names:
                words = package + module + alias.name.split(".")
                yield from words[: 2 if words[0] == "eaformer_arch" else 1]


def get_forbidden_imports(package_name):
    depth = next(depth for depth, layer in enumerate(LAYERS) if package_name in layer)
    names = {name for layer in LAYERS[:depth] for name in layer}
    if package_name not in {"cli", "demo", "datasets_prep"}:
        names.add("datasets_prep")
    if depth > 1:
        names.add("basicsr")
    if package_name in WITHOUT_TORCH:
        names |= {"torch", "network"}
    if package_name == "network":
        names.add("errors")
    return names


def iter_sources():
    """Each module, with its package."""
    for path in (ROOT / "eaformer_arch").rglob("*.py"):
        yield path, path.relative_to(ROOT).with_suffix("").parts[1]
    for path in (ROOT / "datasets_prep").rglob("*.py"):
        yield path, "datasets_prep"


def test_imports_run_one_way():
    layered = [
        (path, package_name) for path, package_name in iter_sources() if package_name not in ENTRY_POINTS
    ]
    assert {"network", "training"} <= {package_name for _, package_name in layered} <= set(PACKAGES)
    assert not {
        (str(path.relative_to(ROOT)), name)
        for path, package_name in layered
        for name in iter_imported_packages(path)
        if name in get_forbidden_imports(package_name)
    }


def test_restoring_imports_nothing_from_dataset_preparation(tmp_path):
    code = """
import sys, numpy, eaformer_arch
eaformer_arch.restore("denoise", numpy.zeros((8, 8, 3), "uint8"))
assert not {"datasets_prep", "basicsr", "halide", "sympy", "triton"} & sys.modules.keys()
"""
    run_code(code, tmp_path)


def test_the_commands_load_without_torch_and_basicsr_registers_when_it_comes(tmp_path):
    (tmp_path / "a.yml").write_text("network_g: {type: EAFormer, dim: 8, num_blocks: [1, 1, 1, 1]}")
    code = f"""
import importlib, sys
import eaformer_arch, eaformer_arch.cli.basicsr, eaformer_arch.cli.eaformer
assert not {{"torch", "basicsr"}} & sys.modules.keys()
eaformer_arch.EAFormer, eaformer_arch.load, eaformer_arch.restore
eaformer_arch.cli.eaformer.app(["inspect", "a.yml", "--size", "8x8"], standalone_mode=False)
assert "basicsr" not in sys.modules
{REGISTERED}
importlib.reload(eaformer_arch)
{REGISTERED}
"""
    run_code(code, tmp_path)


def test_a_basicsr_that_came_first_is_joined_at_once(tmp_path):
    code = f"""
import sys, torchvision.transforms.functional as functional
sys.modules["torchvision.transforms.functional_tensor"] = functional
import basicsr, eaformer_arch
{REGISTERED}
"""
    run_code(code, tmp_path)


def test_without_basicsr_the_command_says_how_to_get_it(tmp_path):
    code = "import sys; sys.modules['basicsr'] = None\n"
    code += "from eaformer_arch.cli.basicsr import main; main(['train'])"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "eaformer-setup" in result.stderr
