"""Writes the files in bcfb04f/ with the code of that commit: see tests/test_released.py."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from . import surface
from .write import HERE, describe, operands, save_program

FOLDER = HERE / "bcfb04f"


def rows(b, x, index, mask):
    by_row, columns, groups = b.Selection(mask), b.Selection(mask[0]), b.Index(index - 1, 8)
    return (
        by_row.counts,
        by_row.offsets,
        by_row.compact(x, size=5, fill_value=3, side="right"),
        columns.take(x, size=4, dim=1),
        columns.put(x, -x, dim=1),
        b.index_add(x, 1, index[0], x[:, :3], alpha=2),
        groups.take(x.t(), fill_value=-1),
        groups.reduce(x[:, :3], "amax"),
    )


def experts(b, x, up, down, index):
    from transformers.integrations.moe import _default_apply_gate

    module = type("Experts", (torch.nn.Module,), {"_apply_gate": _default_apply_gate})()
    flags = {"has_gate": True, "has_bias": False, "is_transposed": False, "act_fn": torch.nn.SiLU()}
    leaves = [leaf.detach().requires_grad_() for leaf in (x, up, down[..., :4], x[:, :3])]
    vars(module).update(flags, gate_up_proj=leaves[1], down_proj=leaves[2])
    trained = b.moe.experts_forward(module, leaves[0], index % 4, leaves[3])
    gradients = torch.autograd.grad(trained, leaves, trained.detach())
    with torch.no_grad():
        few = b.moe.experts_forward(module, x, index % 4, x[:, :3])
        many = b.moe.experts_forward(module, x, index.repeat(1, 9) % 4, x[:, :3].repeat(1, 9))
    weights, ids = b.moe.route(leaves[0], 2, score="sqrt_softplus")
    return *gradients, few, many, ids, *torch.autograd.grad(weights, leaves[0], weights.detach())


def write_programs(b, release):
    named = set()
    for function in (rows, experts):
        names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        inputs = tuple(map(operands(5).get, names))

        def call(*inputs, function=function):
            return function(b, *inputs)

        # Only a trace keeps the operators of a backward pass, and those of inference.
        traced = make_fx(call)(*inputs).forward if function is experts else call
        named |= save_program(FOLDER / function.__name__, traced, inputs, inputs, call(*inputs))
    record = describe(b, release)
    earlier = json.loads((HERE / "record.json").read_text())["schemas"]
    further = {s.partition("(")[0] for s in {*record["schemas"]} - {*earlier}}
    assert further <= named, f"no program names {further - named}"
    (FOLDER / "record.json").write_text(json.dumps(record, indent=2) + "\n")


def write_cpu_program(b):
    """Outside the interpreter, a layer on CPU tensors ran the reference."""

    def call(x, up, down, index):
        leaves = [leaf.detach().requires_grad_() for leaf in (x, up, down)]
        flags = {"has_gate": False, "has_bias": False, "is_transposed": False}
        module = torch.nn.Module()
        vars(module).update(flags, up_proj=leaves[1], down_proj=leaves[2], act_fn=torch.relu)
        out = b.moe.experts_forward(module, leaves[0], index % 5, x[:, :3])
        return out, *torch.autograd.grad(out, leaves, out.detach())

    inputs = tuple(map(operands(5).get, ("x", "up", "down", "index")))
    traced = make_fx(call)(*inputs).forward
    save_program(FOLDER / "cpu_experts", traced, inputs, inputs, call(*inputs))


def write_objects(b, device):
    mask, index = torch.rand(7, 45) < 0.5, torch.randint(-1, 7, (9, 3))
    mask, index = mask.to(device), index.to(device)
    used = b.Selection(mask)
    used.indices()
    from_cpu = b.Selection(mask.cpu())
    from_cpu.take(mask)  # on a GPU, it now holds a copy there
    objects = {
        "mask": mask,
        "index": index,
        "selections": [b.Selection(mask), used, from_cpu],
        "expanded": b.Selection(mask[:, :1].expand_as(mask)),
        "groups": b.Index(index, 6),
        "plan": b.moe.plan(index, 6, align=2),
    }
    torch.save(objects, FOLDER / f"objects_{device}.pt")


if __name__ == "__main__":
    release, what = Path(sys.argv[1]).resolve(), sys.argv[2]
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as site:
        package = surface.import_as_pip_installs(release, Path(site))
        if what == "programs":
            write_programs(package, release)
        elif what == "cpu-program":
            write_cpu_program(package)
        else:
            write_objects(package, what)
