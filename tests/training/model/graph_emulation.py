"""CUDA graph semantics on a CPU: a capture records operators and changes nothing; a replay runs no Python."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def emulate_cuda_graphs(monkeypatch):
    package = "eaformer_arch.training.model"
    monkeypatch.setattr(f"{package}.eaformer.supports_graphs", lambda device: True)
    monkeypatch.setattr(f"{package}.step_graph.use_capture_stream", lambda device: nullcontext())
    monkeypatch.setattr(f"{package}.step_graph.capture_graphs", capture_graphs)


def capture_graphs(procedures, device):
    original_contents, graphs = {}, []
    try:
        with torch.random.fork_rng(devices=[]):
            for procedure in procedures:
                with EmulatedGraph(original_contents) as graph:
                    procedure()
                graphs.append(graph.replay)
    finally:
        for storage, content in original_contents.values():
            storage.copy_(content)
    return graphs


class EmulatedGraph(TorchDispatchMode):
    def __init__(self, original_contents):
        super().__init__()
        self.original_contents, self.calls = original_contents, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        if operator.namespace == "profiler":
            return operator(*args, **kwargs or {})
        inputs = create_aliases((args, kwargs or {}))
        storages = {
            tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in list_tensors(inputs)
        }
        for address in storages.keys() - self.original_contents.keys():
            self.original_contents[address] = storages[address], storages[address].clone()
        outputs = operator(*args, **kwargs or {})
        new_outputs = {
            index: tensor
            for index, tensor in enumerate(list_tensors(create_aliases(outputs)))
            if tensor.untyped_storage().data_ptr() not in storages
        }
        self.calls.append((operator, inputs, new_outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        for operator, inputs, new_outputs in self.calls:
            args, kwargs = create_aliases(inputs)
            outputs = list_tensors(operator(*args, **kwargs))
            for index, tensor in new_outputs.items():
                tensor.copy_(outputs[index])


def create_aliases(tree):
    """They keep their memory and strides, whatever happens to the originals."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
