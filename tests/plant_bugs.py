"""Plants real bugs in copies of the source, and fails unless the tests catch each of them.

python -m tests.plant_bugs
"""

import shutil
import tempfile
from pathlib import Path

from .helpers import ROOT, run_python

KERNELS = Path("torch-ext/bitsieve/_triton")

# The file under KERNELS, the right code, the wrong code, and the tests that must notice.
BUGS = {
    "a pass that gives unequal indices one sort": (
        "../_compiler/vectors.py",
        "by_recipe.setdefault(repr(recipe), node.name)",
        "by_recipe.setdefault(repr(node.target), node.name)",
        "compiler/test_replaced.py",
    ),
    "a pass that wraps the ids that torch refuses": (
        "../_compiler/lists.py",
        "if key in self._asserting:",
        "if False:",
        "compiler/test_replaced.py",
    ),
    "a dropped tail mask on a store": (
        "selection/small.py",
        "tl.where(keep, new, old), position < n)",
        "tl.where(keep, new, old))",
        "selection/test_masked_scatter.py",
    ),
    "a dropped tail mask on a load": (
        "selection/words.py",
        "position, position < n, MAGNITUDE",
        "position, position >= 0, MAGNITUDE",
        "test_properties.py",
    ),
    "a 32-bit offset": (
        "primitives/layout.py",
        "position.to(tl.int64) * layout[len(layout) - 1]",
        "position * layout[len(layout) - 1]",
        "selection/test_masked_select.py",
    ),
    "a launcher cache that ignores alignment": (
        "../_runtime/launch.py",
        "x.dtype, not x.data_ptr() & 15",
        "x.dtype, True",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a launcher cache that ignores sizes": (
        "../_runtime/launch.py",
        "self.constants, verdicts_on(scalars)",
        "self.constants",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a call cache that ignores alignment": (
        "../_runtime/kinds.py",
        "{address} & 15 == {x.data_ptr() & 15}",
        "{address} >= 0",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a path that serves sizes of another variant": (
        "../_runtime/launch.py",
        "is_specialized and scalar % 16 == 0",
        "None",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a bound that is one too tight": (
        "../_symbolic/symbols.py",
        "(right, left, 0)",
        "(right, left, 1)",
        "runtime/test_symbols.py",
    ),
    "a fork that skips its own first condition": (
        "../_symbolic/symbols.py",
        "number >= first_step",
        "number > first_step",
        "runtime/test_cache.py",
    ),
    "a long run that loses the rows before its first chunk": (
        "indexing/runs.py",
        "is_chunk & (position - start >= chunk), position, start",
        "is_chunk, position, start",
        "indexing/test_index.py",
    ),
    "an edge that is kept though its receiver is out of range": (
        "graphs/ends.py",
        "tl.where(is_sent & arrives, sender, -1)",
        "tl.where(is_sent, sender, -1)",
        "graphs/test_edges.py",
    ),
    "an argmax that takes the last of equal entries": (
        "indexing/folds.py",
        "other[1].to(unsigned) < total[1].to(unsigned)",
        "other[1] > total[1]",
        "indexing/test_segments.py",
    ),
    "a row that is packed against the wrong end": (
        "selection/tiles.py",
        "place += room - known_multiple(stop, FORM.vector)",
        "place += span - known_multiple(stop, FORM.vector)",
        "selection/test_compact.py",
    ),
    "a row's count that ignores a flag's width": (
        "selection/ranked.py",
        "rank * width + tl.where(is_true, position - flag * width, 0)",
        "(rank + is_true) * width",
        "selection/test_compact.py",
    ),
    "a put in place that writes an element it was not given": (
        "selection/put.py",
        "along_memory(value, FORM), along_memory(keep, FORM))",
        "along_memory(value, FORM), along_memory(keep | (row == 0) & (column == 0), FORM))",
        "selection/test_in_place.py",
    ),
    "a write in place that autograd does not hear of": (
        "../_runtime/in_place.py",
        "        increment_version(x)\n",
        "",
        "selection/test_in_place.py",
    ),
    "an index_select that writes planes past the last": (
        "indexing/gather.py",
        "inside[:, None] & (plane < planes), valid",
        "inside[:, None] & (plane >= 0), valid",
        "indexing/test_index_select.py",
    ),
    "a last slab that copies columns past the input": (
        "indexing/gather_slabs.py",
        "(row < size) & (column < here)",
        "(row < size) & (column < width)",
        "indexing/test_gather.py",
    ),
    "an index_add that drops alpha in its buffer": (
        "indexing/atomics.py",
        "plus_scaled(widened(base), total, alpha)",
        "widened(base) + total",
        "indexing/test_add.py",
    ),
    "an index one past the end that counts as in range": (
        "indexing/walk.py",
        "inside & (index >= 0) & (index < size)",
        "inside & (index >= 0) & (index <= size)",
        "indexing/test_gather.py",
    ),
    "a switch that does not wrap negative ids": (
        "../_switch/negative_ids.py",
        "torch.add(ids, ids < 0, alpha=size)",
        "ids.abs()",
        "switch/test_like_torch.py",
    ),
    "a shared operand that gets one shard's gradient": (
        "../_runtime/sharding.py",
        "Partial() if dims and of_gradient else Replicate()",
        "Replicate()",
        "runtime/test_sharding.py",
    ),
    "a block that keeps a foreign expert's label": (
        "moe/blocks.py",
        "slot, n, map_ptr, map_size)",
        "slot, n)",
        "moe/test_align_block_size.py",
    ),
    "a top-k that takes the last of its ties": (
        "ranking/places.py",
        "tied & first, tied)",
        "tied & (first ^ 0xFFFFFFFF), tied)",
        "ranking/test_topk.py",
    ),
    "a top-k that takes an empty group for one of -inf": (
        "ranking/maxima.py",
        "best += tl.minimum(allowed, 1) << max(32 - BITS, 0)",
        "best += 0",
        "ranking/test_topk.py",
    ),
    "a softplus that loses small scores": (
        "moe/scores.py",
        "tl.where(kept == 0, 1, tl.log(1 + small) / kept)",
        "tl.log(1 + small) / small",
        "moe/test_route.py",
    ),
    "a product that skips an expert's later blocks": (
        "moe/product.py",
        "if rank % ROWS != 0:",
        "if rank != 0:",
        "moe/test_inference.py",
    ),
    "a gradient of the matrices that reads on into the next expert": (
        "moe/outer.py",
        "as_mask(level < end - first) & is_column",
        "as_mask(level <= end - first) & is_column",
        "moe/test_product.py",
    ),
    "a gate that rounds less without gradients": (
        "moe/product.py",
        "gate, value = result.reshape",
        "gate, value = total.reshape",
        "moe/test_same_bits.py",
    ),
    "a gate that applies the router's weights in float16": (
        "moe/swiglu.py",
        "return dtype is not torch.float16",
        "return True",
        "moe/test_experts.py",
    ),
    "a use_in that misses inner configs": (
        "../_transformers.py",
        "for module in model.modules():",
        "for module in [model]:",
        "moe/test_transformers.py",
    ),
    "a sort that is not stable": (
        "moe/plan.py",
        "rank += tl.gather(earlier, expert % BINS, 0)",
        "rank = tl.gather(totals - earlier, expert % BINS, 0) - 1 - rank",
        "test_properties.py",
    ),
}


def check_places():
    """Fail at once, not minutes into the run, if the source or a test has moved."""
    for file, right, _, tests in BUGS.values():
        assert (ROOT / KERNELS / file).read_text().count(right) == 1, f"{file} lost {right!r}"
        path, _, function = tests.partition("::")
        assert f"def {function}" in (ROOT / "tests" / path).read_text(), f"{tests} is gone"


def is_caught(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        path = copy / KERNELS / file
        path.write_text(path.read_text().replace(right, wrong))
        done = run_python(
            "-m", "pytest", "-qx", f"tests/{tests}", cwd=copy, env={"LOCAL_KERNELS": ""}
        )
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    print("   ", *failures or ["MISSED"])
    return bool(failures)


if __name__ == "__main__":
    check_places()
    healthy = run_python("-m", "pytest", "-qx", *{f"tests/{bug[-1]}" for bug in BUGS.values()})
    assert healthy.returncode == 0, f"the tests fail with no bug planted:\n{healthy.stdout}"
    missed = []
    for name, bug in BUGS.items():
        print(name)
        if not is_caught(*bug):
            missed.append(name)
    assert not missed, f"the tests missed {missed}"
