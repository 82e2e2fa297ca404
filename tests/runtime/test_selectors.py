"""A `Selection`, an `Index` and an `Edges` on their way between devices, streams and files."""

import io

import pytest
import torch

from ..helpers import DEVICE, LARGE, assert_same, randint, randn, random_mask, run_python, slow

KINDS = {
    "Selection": lambda b, device: b.Selection(random_mask(70, 3).to(device)),
    "expanded": lambda b, device: b.Selection(random_mask(70, 1).to(device).expand(70, 3)),
    "Index": lambda b, device: b.Index(randint(-1, 72, 5, 9).int().to(device), 70),
    "offsets": lambda b, device: b.Index.from_offsets(randint(0, 9, 71).sort()[0].to(device), 9),
    "Edges": lambda b, device: b.Edges(*randint(-1, 72, 2, 45).to(device), 70),
}


def counts(selector):
    return getattr(selector, "senders", selector).counts


def uses(selector, device):
    x = torch.arange(210.0, device=device).view(70, 3)
    moved = selector.aggregate(x) if hasattr(selector, "aggregate") else selector.take(x)
    return [moved.cpu(), counts(selector).cpu()]


@pytest.mark.parametrize("kind", KINDS)
def test_to_its_own_device_gives_itself(impl, kind):
    selector = KINDS[kind](impl, DEVICE)
    for device in (DEVICE, torch.device(DEVICE), counts(selector).device):
        assert selector.to(device) is selector
    with pytest.raises(TypeError, match="device must be"):
        selector.to(torch.float16)


@pytest.mark.parametrize("kind", KINDS)
def test_to_meta_keeps_the_shapes(impl, kind):
    selector = KINDS[kind](impl, DEVICE)
    on_meta = counts(selector.to("meta"))
    assert on_meta.is_meta and on_meta.shape == counts(selector).shape


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("source", "target"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_to_another_device(bitsieve, impl, launches, kind, source, target):
    selector = KINDS[kind](impl, source)
    want, moved = uses(selector, source), selector.to(target)
    launches.clear()
    assert type(moved) is type(selector) and counts(moved).device.type == target
    assert_same(uses(moved, target), want)
    assert bool(launches) == (impl is bitsieve and target == "cuda")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("places", [(DEVICE, DEVICE), slow(("cpu", "cuda")), slow(("cuda", "cpu"))])
def test_loading_on_any_device(bitsieve, launches, kind, as_zip, places):
    """The older format fills its tensors only after the objects have been made."""
    selector, file = KINDS[kind](bitsieve, places[0]), io.BytesIO()
    want = uses(selector, places[0])
    torch.save(selector, file, _use_new_zipfile_serialization=as_zip)
    loaded = torch.load(io.BytesIO(file.getvalue()), places[1], weights_only=False)
    launches.clear()
    assert_same(uses(loaded, places[1]), want)
    assert bool(launches) == (places[1] == DEVICE)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cpu_needs_no_record_of_streams(impl, kind):
    selector = KINDS[kind](impl, "cpu")
    want = uses(selector, "cpu")
    selector.record_stream(torch.Stream(device="cpu"))
    assert_same(uses(selector, "cpu"), want)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["Selection", "Index"])
def test_record_stream_keeps_memory_from_its_next_owner(impl, kind):
    def read(seed):
        ids = torch.randint(70, (70,), generator=torch.Generator().manual_seed(seed)).cuda()
        return impl.Index(ids, 70) if kind == "Index" else impl.Selection(ids < 35)

    def use(selector):
        return selector.take(x) if kind == "Index" else selector.take(x, size=70)

    x, busy = randn(70, 3), torch.cuda.Stream()
    want, selector = use(read(0)), read(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy):
        use(selector)  # so that nothing is allocated afresh, which could wait
        torch.cuda._sleep(10**8)
        got = use(selector)
    selector.record_stream(busy)
    del selector
    _ = [read(seed) for seed in range(1, 9)]
    torch.cuda.synchronize()
    assert_same(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("compiles", [False, True])
def test_a_cpu_mask_serves_a_second_stream_while_its_first_is_busy(bitsieve, compiles):
    def take(selection):
        return selection.take(x, size=LARGE // 3)

    take = torch.compile(take, fullgraph=True, backend="eager") if compiles else take
    x, busy, idle = randn(LARGE, 3), torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(4):
        selection = bitsieve.Selection((mask := random_mask(LARGE)).cpu())
        with torch.cuda.stream(busy):
            torch.cuda._sleep(10**8)
            first = take(selection)
        with torch.cuda.stream(idle):
            second = take(selection)
        torch.cuda.synchronize()
        assert_same([first, second], [x[mask][: LARGE // 3]] * 2)


@pytest.mark.gpu
def test_a_cpu_mask_that_has_been_used_can_be_captured(bitsieve):
    x, mask, graph = randn(99), random_mask(99), torch.cuda.CUDAGraph()
    selection = bitsieve.Selection(mask.cpu())
    selection.take(x)
    with torch.cuda.graph(graph):
        taken = selection.take(x)
    x.normal_()
    graph.replay()
    assert_same(taken, x[mask])


IN_A_CUSTOM_OPERATOR = """
import torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
x = torch.randn(50_000, device="cuda")
odd = bitsieve.Selection(torch.arange(50_000) % 2 == 1)

@torch.library.custom_op("mine::pick", mutates_args=())
def pick(x: torch.Tensor) -> torch.Tensor:
    return bitsieve.Selection(x > 0).take(x, size=99) + odd.take(x, size=99)

pick.register_fake(lambda x: x.new_empty(99))
step = torch.compile(lambda x: pick(x + 1), mode="reduce-overhead", fullgraph=True)
for _ in range(4):
    y = x.normal_() + 1
    assert torch.equal(step(x), y[y > 0][:99] + y[1:198:2])
assert torch._inductor.cudagraph_trees.get_manager(0, False).roots
assert torch.equal(bitsieve.masked_select(x, x > 0), x[x > 0])
"""


@pytest.mark.gpu
def test_nothing_stays_in_the_pool_of_a_compiled_graph():
    done = run_python("-c", IN_A_CUSTOM_OPERATOR)  # in a process that has no mailbox yet
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("moment", ["before the launch", "after the launch", "in the wait"])
def test_an_interrupted_call_gives_its_mailbox_back(bitsieve, monkeypatch, moment):
    mailbox, x, mask = bitsieve._runtime.mailbox, randn(LARGE), random_mask(LARGE, density=0.01)

    def interrupt(*_):
        raise KeyboardInterrupt

    def watch(launch, tensors, proceed):
        if moment != "before the launch":
            proceed()
        if moment != "in the wait":
            interrupt()

    bitsieve.masked_select(x, mask)
    made = len(mailbox._all)
    with monkeypatch.context() as patch, bitsieve._runtime.launch.watching(watch):
        patch.setattr(mailbox.Mailbox, "read", interrupt)
        for _ in range(made + 1):
            with pytest.raises(KeyboardInterrupt):
                bitsieve.masked_select(x, ~mask)
            torch.get_device_module(DEVICE).synchronize()
    assert_same(bitsieve.masked_select(x, mask), x[mask])
    assert len(mailbox._all) == made
