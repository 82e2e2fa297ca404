"""What the package assumes of each private name in `_internals.py`."""

import ast
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from ..helpers import DEVICE, ON_GPU, ROOT, deterministic, randn, run_python, tensor

pytestmark = pytest.mark.framework

PACKAGE = ROOT / "torch-ext" / "bitsieve"
NAMED_TUPLES = {"_fields", "_make", "_replace"}
TRANSFORMERS = {"_apply_gate", "_apply_post_expert_norm", "_experts_implementation"}


@pytest.fixture
def internals(bitsieve):
    return bitsieve._internals


def test_no_other_module_has_a_private_name():
    ours, used = NAMED_TUPLES | TRANSFORMERS, set()
    for path in {*PACKAGE.rglob("*.py")} - {PACKAGE / "_internals.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef):
                ours.add(node.name)
            elif isinstance(node, ast.AnnAssign):
                ours.add(ast.unparse(node.target))
            elif isinstance(node, ast.Attribute):
                is_defined = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
                (ours if is_defined else used).add(node.attr)
            elif isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
                dotted = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
                used.update(".".join(dotted).split("."))
    assert not [name for name in used - ours if name[:1] == "_" and name[-2:] != "__"]


def test_each_name_is_tested_here():
    source, defined = Path(__file__).read_text(), []
    for node in ast.parse((PACKAGE / "_internals.py").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            defined.append(node.name)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            defined.append(node.targets[0].id if isinstance(node, ast.Assign) else node.target.id)
    assert [name for name in defined if f"internals.{name}" not in source] == ["_C"]


def test_modes_are_seen_only_while_they_are_on(internals):
    modes = (
        *(internals.is_deterministic, internals.dispatch_modes, internals.in_forward_mode),
        *(internals.in_func_transform, internals.is_exporting, internals.in_pre_dispatch_mode),
        internals.is_observed,
    )
    seen = []

    def look(x=None):
        seen.append([place for place, is_on in enumerate(modes) if is_on()])
        return x

    look()
    for mode in (deterministic(), FlopCounterMode(display=False), forward_ad.dual_level()):
        with mode:
            look()
    vmap(look)(randn(2))
    make_fx(look, pre_dispatch=True)(randn(2))
    look()
    assert seen == [[], [0], [1, 6], [2], [3, 6], [5, 6], []]


def test_dynamo_calls_a_constant_and_does_not_trace_it(internals):
    @internals.constant_to_dynamo
    def is_traced():
        return torch.compiler.is_dynamo_compiling()

    assert torch.compile(lambda x: x + int(is_traced()), backend="eager")(tensor(0)) == 0


def test_the_types_that_stand_for_a_plain_tensor(internals):
    from torch._subclasses.functional_tensor import FunctionalTensor
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    with torch._subclasses.FakeTensorMode():
        fake = type(torch.empty(2))
    assert all(
        map(internals.stands_for_plain_tensor, (fake, FunctionalTensor, AsyncCollectiveTensor))
    )
    assert not internals.stands_for_plain_tensor(torch.masked.MaskedTensor)


def test_a_generator_runs_within_its_context_only_during_its_steps(internals):
    def steps():
        yield torch.is_grad_enabled()

    within = internals.run_within(lambda: torch.no_grad(), steps)
    assert [(inside, torch.is_grad_enabled()) for inside in within()] == [(False, True)]


@pytest.mark.parametrize("strict", [False, True])
def test_exporting_is_told_from_compiling(internals, strict):
    class Flagged(torch.nn.Module):
        def forward(self, x):
            return x + int(internals.is_exporting())

    zero = tensor(0)
    assert torch.export.export(Flagged(), (zero,), strict=strict).module()(zero) == 1
    assert torch.compile(Flagged(), fullgraph=True, backend="eager")(zero) == 0


def test_tangents_can_be_switched_off(internals):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(randn(2), randn(2))
        with internals.enabling_tangents(False):
            assert not internals.tangents_are_enabled()
            result = 2 * dual
        assert internals.tangents_are_enabled()
        assert forward_ad.unpack_dual(result).tangent is None


@pytest.mark.gpu
def test_the_current_gpu_and_stream(internals):
    assert (gpu := internals.current_gpu()) == torch.cuda.current_device()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert internals.current_stream(gpu) == stream.cuda_stream


def test_allocation_follows_no_default_device(internals):
    empty = internals.empty_on_gpu if ON_GPU else internals.empty_on_cpu
    with torch.device("meta"):
        x = empty((3, 5), (1, 3), torch.bfloat16)
    assert (x.shape, x.stride(), x.dtype, x.device.type) == ((3, 5), (1, 3), torch.bfloat16, DEVICE)
    assert x.data_ptr() % 16 == 0 and x.resize_(4).shape == (4,)


def test_aliases_and_wrappers(internals):
    x = randn(4)
    assert internals.is_alias(x[:1], x[3:].view(torch.int32)) and not internals.is_alias(x, x + 0)
    assert not internals.is_func_wrapper(x)
    assert vmap(lambda y: y * internals.is_func_wrapper(y))(x).equal(x)


def test_an_assertion_bounds_a_size_and_stays_in_the_graph(internals):
    def ones(count):
        internals.assert_in_graph((size := count.item()) > 2)
        return torch.ones(size if size > 1 else 0)

    whole = torch.compile(ones, fullgraph=True, backend="aot_eager")
    assert len(whole(tensor(3))) == 3
    with pytest.raises(RuntimeError):
        whole(tensor(2))


def test_an_assertion_on_a_tensor_has_its_message(internals):
    internals.assert_on_device(torch.tensor(True), "unseen")
    with pytest.raises(RuntimeError, match="too short"):
        internals.assert_on_device(torch.tensor(False), "too short")


def test_a_guard_tells_tensors_apart_by_all_but_data_sizes_and_strides(internals):
    x = randn(4, 4, dtype=torch.cfloat)
    accepts = internals.tensor_guard([x])
    assert all(map(accepts, [torch.zeros_like(x), x.repeat(2, 1)[1:], x[:, :3], x.t()]))
    others = x[0], x.cdouble(), x.conj(), x.to("meta"), x.clone().requires_grad_()
    assert not any(map(accepts, [*others, torch.nn.Parameter(x, False), None]))
    with torch.inference_mode():
        assert not accepts(x)

    both = internals.tensor_guard([x, x + 0])
    assert both(x + 0, x) and not both(x, x)


def test_schemas(internals):
    parameters = internals.parse_schema("a::b(Tensor? x, SymInt[] shape=[]) -> Tensor").arguments
    described = [(p.name, "Tensor" in str(p.type), p.default_value) for p in parameters]
    assert described == [("x", True, None), ("shape", False, [])]
    assert internals.is_in_place(torch.ops.aten.index_add_.default)
    assert not internals.is_in_place(torch.ops.aten.index_add.default)


def test_a_new_view_shares_memory_but_is_no_view_to_autograd(internals):
    x = 2 * randn(2, 3).requires_grad_()
    flat = internals.view_as_new(x, [6])
    assert flat.data_ptr() == x.data_ptr() and flat.requires_grad and flat._base is None


def test_a_sparse_gradient_is_the_dense_one(internals):
    x, index, values = randn(2, 3), tensor([[2], [0]]), randn(2, 1)
    sparse = internals.sparse_gather_gradient(x, 1, index, values)
    assert sparse.is_sparse and sparse.to_dense().equal((0 * x).scatter_add(1, index, values))


def test_dispatch_keys_show_what_is_more_than_memory(internals):
    x = randn(2, dtype=torch.cfloat)
    assert internals.key_set("CPU").has(torch._C.DispatchKey.CPU)
    assert internals.key_bits(x.conj()) & ~internals.key_bits(x) == internals.key_bits("Conjugate")


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_every_put_reaches_one_kernel_which_can_be_replaced_and_restored(internals):
    calls, library = [], torch.library.Library("aten", "IMPL")

    def record(x, *_):
        calls.append(x)
        return x

    x, ids = randn(3).requires_grad_(), tensor([0, 2])
    library.impl(internals.index_put, record, DEVICE.upper(), allow_override=True)
    try:
        x.detach()[ids] = randn(2)
        x[ids].sum().backward()
    finally:
        internals.unregister(library)
    assert x.detach().index_put((ids,), tensor(5.0))[0] == 5 and len(calls) == 2


def test_a_kernel_of_ours_outranks_that_of_a_custom_op_for_autograd(internals):
    definition = torch.library.custom_op(
        "assumed::double", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator, library = internals.parts_of_custom_op(definition)
    assert isinstance(operator, internals.OpOverload)

    def unrecorded(keys, x):
        return internals.call_below_autograd(operator, keys, x)

    library.impl(operator, unrecorded, f"Autograd{DEVICE.upper()}", with_keyset=True)
    result = operator(x := randn(2).requires_grad_())
    assert result.equal(2 * x) and not result.requires_grad


def test_hidden_code_and_all_that_it_calls_stay_eager(internals):
    def inner(x):
        return x + int(torch.compiler.is_dynamo_compiling())

    def hidden(x):
        return inner(x + 0)

    outer = torch.compile(lambda x: caller(x), backend="eager")
    caller = torch.compiler.disable(lambda x: hidden(x), recursive=False)
    assert outer(tensor(0)) == 1
    torch.compiler.reset()
    internals.hide_from_dynamo(hidden.__code__)
    assert outer(tensor(0)) == 0


def tripling_backward(base):
    forward, backward = staticmethod(lambda ctx, x: x.clone()), staticmethod(lambda ctx, y: 3 * y)
    return type("Tripling", (base,), {"forward": forward, "backward": backward})


def test_a_bare_function_records_at_the_present_level(internals):
    x = tensor(1.0).requires_grad_()
    apply = internals.bare_apply(tripling_backward(torch.autograd.Function))
    assert torch.autograd.grad(apply(x), x)[0] == 3

    def at_one_level(x):
        with internals.allowing_single_level():
            return internals.bare_apply(tripling_backward(internals.SingleLevelFunction))(x)

    assert grad(at_one_level)(x) == 3


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_every_kind_of_hook_is_seen(internals, kind):
    module = torch.nn.SiLU()
    with getattr(module, f"register_{kind}_hook")(lambda *_: None):
        assert internals.has_hooks(module)
    with getattr(torch.nn.modules.module, f"register_module_{kind}_hook")(lambda *_: None):
        assert internals.has_hooks(module)
    assert not internals.has_hooks(module)


def test_a_dispatch_mode_can_be_set_aside(internals):
    with FlopCounterMode(display=False):
        with internals.without_dispatch_modes():
            assert not internals.dispatch_modes()
        assert internals.dispatch_modes()


def test_inductors_own_spellings_of_a_pick_and_of_sums(internals):
    x, ids, values = tensor([1.0, 2.0]), tensor([-1, 0, 1]), tensor([10.0, 20.0, 30.0])
    assert internals.unchecked_index(x, [ids]).tolist() == [2, 1, 2]
    assert internals.unchecked_put(x, [ids], values, True).tolist() == [21, 42]
    assert internals.masked_put(x, ids != 0, [ids], values).tolist() == [1, 42]


def test_a_pass_sees_both_directions_and_can_make_fakes(internals):
    class Seen(Exception):
        pass

    def look(graph):
        x, gradient = (node.meta["val"] for node in graph.find_nodes(op="placeholder")[-2:])
        with internals.faking_like(x):
            raise Seen(type((x + gradient).shape[0]).__name__)

    inductor = internals.inductor_with_pass(look, "look", None, None)
    with pytest.raises(RuntimeError, match="Seen: SymInt"):
        torch.compile(lambda x: x.sin(), backend=lambda *given: inductor(*given), dynamic=True)(
            randn(3).requires_grad_()
        )


@pytest.mark.gpu
def test_cuda_graphs_can_be_freed(internals):
    from torch._inductor.cudagraph_trees import get_manager

    torch.compile(lambda x: x + 1, mode="reduce-overhead")(randn(3))
    assert get_manager(0, create_if_none_exists=False)
    internals.reset_cuda_graphs()
    assert not get_manager(0, create_if_none_exists=False)


@pytest.fixture
def tested_triton(internals):
    if internals.TRITON not in internals.TESTED_TRITONS:
        pytest.skip("this Triton takes its public launch")


@pytest.mark.compiler
@pytest.mark.usefixtures("tested_triton")
def test_verdicts_part_integers_by_width_by_one_and_by_sixteen(internals):
    """`count_variants.py` shows that Triton parts them no further."""
    alike = [(1,), (2, 17, -1), (0, 16, 2**31 - 16), (2**31, 2**40), (2**31 + 1, 2**40 + 3)]
    verdicts = [{internals.verdicts_on(((n, 5), None)) for n in values} for values in alike]
    assert [*map(len, verdicts)] == [1] * len(alike) and len(set().union(*verdicts)) == len(alike)


@pytest.mark.gpu
@pytest.mark.usefixtures("tested_triton")
def test_a_starter_launches_with_addresses_for_tensors(bitsieve, internals):
    launches, mask = [], tensor([True, False, True])
    with bitsieve._runtime.launch.watching(lambda launch, _, go: (launches.append(launch), go())):
        words = bitsieve.pack_bits(mask).zero_()
    (launch,) = launches
    start, header = internals.starter_of(launch.bound.variant.compiled)
    arguments = mask.data_ptr(), words.data_ptr(), *launch.arguments[2:]
    start(1, 1, 1, torch.cuda.current_stream().cuda_stream, *header, *arguments)
    assert words.tolist() == [0b101]


@pytest.mark.gpu
def test_the_limit_on_shared_memory_is_the_one_that_a_program_can_ask_for(internals):
    limit = torch.cuda.get_device_properties(0).shared_memory_per_block_optin
    assert internals.shared_memory_limit(0) == limit


UNTESTED_TRITON = """
import torch, triton
triton.__version__ = "9.9.0"
del triton._C.libtriton.native_specialize_impl

from kernels import get_kernel
from tests import calls, count_variants, helpers, workload

if not helpers.ON_GPU:
    count_variants.stand_in_for_the_gpu()
bitsieve, ours, tritons = get_kernel("bitsieve/bitsieve", version=1), [], []
if not helpers.ON_GPU:
    workload.pretend_the_cpu_is_a_gpu(bitsieve, count=1)

def watch(launch, tensors, proceed):
    ours.append(launch)
    launch.kernel.function.pre_run_hooks[:] = [lambda *_, **__: tritons.append(launch)]
    proceed()

with bitsieve._runtime.launch.watching(watch):
    for name in 4 * ["masked_select", "index_select", "take_static"]:
        inputs = calls.operands(2000)
        got = calls.CALLS[name](bitsieve, *inputs)
        if helpers.ON_GPU:
            helpers.assert_same(got, calls.CALLS[name](bitsieve.reference, *inputs))
assert ours and ours == tritons
"""


@pytest.mark.compiler
def test_an_untested_triton_gets_every_launch_through_its_public_way():
    done = run_python("-c", UNTESTED_TRITON, interpret=False)
    assert done.returncode == 0, done.stderr
