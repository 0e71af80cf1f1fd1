"""model.py works alone, and its modules behave as plain torch modules do."""

import ast
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from eaformer_arch.network import EAFormer, model
from tests.helpers import TINY, randomise
from tests.network import standalone

SOURCE = Path(model.__file__).read_text(encoding="utf-8")


def test_the_file_is_short_and_imports_only_torch():
    nodes = [node for node in ast.walk(ast.parse(SOURCE)) if isinstance(node, ast.Import | ast.ImportFrom)]
    packages = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in nodes}
    assert packages == {"torch", "__future__", "collections", "typing"} and len(SOURCE.splitlines()) < 500


def test_the_file_alone_matches_the_reference():
    standalone.check_model_file()


def test_the_file_alone_loads_the_packages_weights():
    net, image = randomise(EAFormer(**TINY)), torch.rand(1, 3, 9, 16)
    copied = runpy.run_path(model.__file__)["EAFormer"](**TINY)
    copied.load_state_dict(net.state_dict())
    torch.testing.assert_close(copied(image), net(image))


def test_the_file_has_python_3_8_syntax_and_postponed_annotations():
    assert (
        ast.unparse(ast.parse(SOURCE, feature_version=(3, 8)).body[1]) == "from __future__ import annotations"
    )


@pytest.mark.parametrize("cls", [model.DMFEF, model.BDCA, model.AFNM])
def test_a_module_keeps_a_contiguous_input_contiguous(cls):
    inputs = torch.rand(2, 8, 5, 7), torch.rand(2, 3, 10, 14)
    assert cls(8)(*inputs[: 2 if cls is model.AFNM else 1]).is_contiguous()


@pytest.mark.parametrize(
    ("cls", "changes"),
    [
        (model.EAFormer, {"dual_pixel_task": True}),
        (EAFormer, {}),
        (EAFormer, {"edge_filter": "ecb", "navigator": "aflb"}),
    ],
)
@pytest.mark.parametrize("with_gradients", [False, True])
def test_every_submodule_is_called_and_none_modifies_its_input(cls, changes, with_gradients):
    net, called, inputs = randomise(cls(**TINY | changes)), set(), []

    def record_call(module, arguments):
        called.add(module)
        inputs.extend((x, x.clone()) for x in arguments)

    modules = {module for module in net.modules() if not isinstance(module, nn.ModuleList)}
    for module in modules:
        module.register_forward_pre_hook(record_call)
    with torch.set_grad_enabled(with_gradients):
        net(torch.rand(1, 3, 16, 24))
    assert called == modules and all(torch.equal(*pair) for pair in inputs)
