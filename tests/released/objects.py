"""Checks the objects that commit bcfb04f saved against the tensors that they were made of."""

from pathlib import Path

import torch

from ..helpers import assert_same


def check_objects(package, saved_on, device):
    file = Path(__file__).with_name("bcfb04f") / f"objects_{saved_on}.pt"
    stored = torch.load(file, device, weights_only=False)
    mask, index, groups = stored["mask"], stored["index"], stored["groups"]
    x = torch.arange(mask.numel(), device=device).view(mask.shape).float()

    pairs = [(selection, mask) for selection in stored["selections"]]
    for selection, flags in [*pairs, (stored["expanded"], mask[:, :1].expand_as(mask))]:
        assert_same((selection.take(x), selection.counts), (x[flags], flags.sum(1)))
        assert_same(selection.indices(), flags.flatten().nonzero()[:, 0])
        assert_same(selection.put(x, -x[flags]), x.where(~flags, -x))
        assert_same(selection.to("cpu").take(x.cpu()), x[flags].cpu())

    twin, rows = package.reference.Index(index, 6), x[:3, :9].t()
    assert_same((groups.take(x[:6]), groups.counts), (twin.take(x[:6]), twin.counts))
    assert_same(groups.reduce(rows), twin.reduce(rows))
    assert_same(groups.to("cpu").counts, twin.counts.cpu())

    plan = package.reference.moe.plan(index, 6, align=2)
    assert_same(stored["plan"], plan)
    assert_same(
        package.moe.dispatch(rows, stored["plan"]), package.reference.moe.dispatch(rows, plan)
    )
