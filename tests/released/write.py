"""Writes this folder's files with the code of a release: see tests/test_released.py."""

import contextlib
import gzip
import io
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import save_file
from torch.fx.experimental.proxy_tensor import make_fx

from . import surface

HERE = Path(__file__).parent


def selection(b, x, mask):
    by_row = b.Selection(mask[:, 0])
    return (
        b.masked_select(x, mask),
        b.masked_select(x, mask[:, :1]),
        *b.masked_select_static(x, mask, size=40, fill_value=-2.5),
        b.masked_scatter(x, mask, -x),
        b.nonzero(mask),
        b.nonzero_static(x, size=7, fill_value=-3),
        by_row.take(x),
        by_row.take(x, size=6, fill_value=9),
        by_row.put(x, -x),
        by_row.indices(),
    )


def indexing(b, x, index, mask):
    words = b.pack_bits(mask)
    return (
        b.gather(x, 1, index),
        b.gather(x, 0, index, fill_value=-7),
        words,
        b.unpack_bits(words, 5),
        *b.compaction(x[:, :3], index, words, -2, fill_value=0.5),
        *b.compaction(x[:, :3], index, mask),
    )


def moe(b, x, up, down, expert_map):
    weights, ids = b.moe.route(x[:, :4], 2)
    plan = b.moe.plan(ids, 2, align=2, capacity=2, expert_map=expert_map)
    rows = b.moe.dispatch(x, plan)
    flags = {"has_gate": False, "has_bias": False, "is_transposed": False}
    experts = torch.nn.Module()
    vars(experts).update(flags, up_proj=up, down_proj=down, act_fn=torch.relu)
    options = {"renormalize": False, "bias": x[0], "num_groups": 4, "top_groups": 2, "scale": 2.5}
    return (
        b.moe.experts_forward(experts, x, ids, weights),
        b.moe.combine(rows, plan, weights),
        b.moe.combine(rows, plan),
        rows,
        *plan,
        *b.moe.route(x, 3, score="sigmoid", **options),
        *b.moe.align_block_size(ids, 4, 4, expert_map),
    )


def gradients(b, x, up, down, expert_map, index, mask):
    leaves = [leaf.detach().requires_grad_() for leaf in (x, up, down)]
    x = leaves[0]
    results = (
        moe(b, *leaves, expert_map)[0],
        b.gather(x, 1, index),
        b.compaction(x[:, :3], index, mask)[0],
        b.masked_select_static(x, mask, size=9)[0],
    )
    return torch.autograd.grad(results, leaves, [result.detach() for result in results])


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def operands(rows):
    return {
        "x": torch.randn(rows, 8),
        "up": torch.randn(4, 8, 8) / 4,
        "down": torch.randn(4, 8, 8) / 4,
        "expert_map": torch.tensor([1, -1, 0, -1], dtype=torch.int32),
        "index": torch.randint(8, (rows, 3)),
        "mask": torch.rand(rows, 8) < 0.6,
    }


def write_program(b, function):
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    inputs = example = tuple(map(operands(5).get, names))
    call, dynamic = lambda *inputs: function(b, *inputs), None
    if function is gradients:
        call = make_fx(call)(*example).forward  # only a traced backward pass can be exported
    elif function is not moe:
        dynamic = (tuple({0: torch.export.Dim.DYNAMIC} for _ in names),)
        inputs = tuple(map(operands(11).get, names))
    results = function(b, *inputs)
    return save_program(HERE / function.__name__, call, example, inputs, results, dynamic)


def save_program(stem, call, example, inputs, results, dynamic=None):
    """Return the operators that it names."""
    program = torch.export.export(Program(call), example, dynamic_shapes=dynamic)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    torch.export.save(program, file := io.BytesIO())
    stem.with_suffix(".pt2.gz").write_bytes(gzip.compress(file.getvalue(), mtime=0))
    tensors = {f"input.{i}": x for i, x in enumerate(inputs)}
    tensors |= {f"result.{i}": x.detach() for i, x in enumerate(results)}
    tensors = {name: x.contiguous().clone() for name, x in tensors.items()}
    save_file(tensors, stem.with_suffix(".safetensors"))
    return surface.operators(program)


def write_words(b):
    mask = torch.rand(2, 3, 77) < 0.5
    save_file({"mask": mask, "words": b.pack_bits(mask)}, HERE / "words.safetensors")


def write_demo(release):
    """Return the figures that the demo prints for its file."""
    main = runpy.run_path(str(release / "examples" / "demo.py"))["main"]
    outputs = main.__globals__["run_model"]()
    # The whole file has 30 MB: keep three short texts, and only their tokens' columns.
    tokens, labels = outputs["labels"][:3, :8].unique(return_inverse=True)
    cut = {
        "log_probs": outputs["log_probs"][:3, :8, tokens],
        "labels": labels,
        "is_text": outputs["is_text"][:3, :8],
        "is_word": outputs["is_word"][tokens],
    }
    assert cut.keys() == outputs.keys()
    best, ids = cut["log_probs"].flatten(0, 1).sort(descending=True)
    is_word = cut["is_word"][ids]
    tied = best == best[:, main.__globals__["TOP_K"] - 1, None]
    assert not ((tied & is_word).any(1) & (tied & ~is_word).any(1)).any(), "topk varies by device"
    main.__globals__["run_model"] = lambda: {name: x.contiguous() for name, x in cut.items()}
    subprocess.run([sys.executable, release / "scripts" / "build_variants.py"], check=True)
    with (
        mock.patch.dict("os.environ", LOCAL_KERNELS=f"bitsieve/bitsieve={release}"),
        mock.patch("sys.argv", ["demo", "--save", str(HERE / "demo.safetensors")]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        main()
    return [line for line in printed.getvalue().splitlines() if line[2:3].isdigit()]


def describe(b, release):
    registered = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("bitsieve::")}
    scripts = {f"examples/{p.name}": surface.flags(p) for p in release.glob("examples/*.py")}
    return {
        "names": {
            name: surface.signature(value) if callable(value) else None
            for name, value in surface.public_names(b)
        },
        "schemas": [str(torch._C._get_schema(name, "")) for name in sorted(registered)],
        "flags": {script: flags for script, flags in sorted(scripts.items()) if flags},
    }


def write(release, site):
    torch.manual_seed(0)
    b = surface.import_as_pip_installs(release, site)
    write_words(b)
    named = set().union(*(write_program(b, f) for f in (selection, indexing, moe, gradients)))
    record = describe(b, release) | {"demo": write_demo(release)}
    registered = {schema.partition("(")[0] for schema in record["schemas"]}
    assert named == registered, f"no program names {registered - named}"
    (HERE / "record.json").write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as site:
        write(Path(sys.argv[1]).resolve(), Path(site))
