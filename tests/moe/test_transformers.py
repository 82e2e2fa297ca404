"""The routers and the experts of real model classes, at small sizes."""

import copy
import importlib
import types
import warnings

import kernels
import peft
import pytest
import torch
import transformers
from torch import nn
from transformers.integrations import finegrained_fp8
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ..helpers import DEVICE, randint, randn
from .test_experts import InFloat8

pytestmark = pytest.mark.models

MODELS = transformers.AutoModelForCausalLM
SIZES = {
    **{"vocab_size": 50, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 1},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2},
    **{"num_experts_per_tok": 3, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None},
}
CONFIGS = {
    "mixtral": {"num_local_experts": 6},
    "qwen3_moe": {"num_experts": 12, "moe_intermediate_size": 16, "norm_topk_prob": True},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 16},
    "deepseek_v3": {
        **{"n_routed_experts": 24, "n_group": 4, "topk_group": 2, "moe_intermediate_size": 16},
        **{"first_k_dense_replace": 0, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8},
        **{"qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
    },
}


def config_of(family, **changes):
    return transformers.AutoConfig.for_model(family, **SIZES | CONFIGS.get(family, {}) | changes)


def randomized(module):
    for name, x in module.to(DEVICE).state_dict().items():
        if "norm" not in name:
            x.normal_(std=0.2)
    return module


def model_of(family, **changes):
    config = config_of(family, **changes)
    return randomized(MODELS.from_config(config, experts_implementation="eager"))


def model_pair(bitsieve, family):
    eager = model_of(family)
    return bitsieve.moe.use_in(copy.deepcopy(eager)), eager


def experts_of(model, layer=0):
    return model.model.layers[layer].mlp.experts


def kernelize(model):
    kernels.replace_kernel_forward_from_hub(type(experts_of(model)), "Experts")
    repository = kernels.LayerRepository("bitsieve/bitsieve", layer_name="Experts", revision="v1")
    with kernels.use_kernel_mapping({"Experts": {DEVICE: repository}}, inherit_mapping=False):
        kernels.kernelize(model, mode=kernels.Mode.TRAINING | kernels.Mode.TORCH_COMPILE)


def is_run_by_bitsieve(model, launches):
    launches.clear()
    with torch.no_grad():
        model(randint(2, 50, 1, 2))
    return bool(launches)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "router_class", "changes", "options"),
    [
        ("mixtral", "MixtralTopKRouter", {}, {}),
        ("qwen3_moe", "Qwen3MoeTopKRouter", {}, {}),
        ("qwen3_moe", "Qwen3MoeTopKRouter", {"norm_topk_prob": False}, {"renormalize": False}),
        ("gpt_oss", "GptOssTopKRouter", {}, {}),
        (
            *("deepseek_v3", "DeepseekV3TopkRouter", {}),
            {"score": "sigmoid", "num_groups": 4, "top_groups": 2, "scale": 2.5},
        ),
        ("llama4_text", "Llama4Router", {}, {"score": "sigmoid", "renormalize": False}),
    ],
)
def test_routers(impl, family, router_class, changes, options):
    package = family.removesuffix("_text")
    source = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    router = randomized(getattr(source, router_class)(config_of(family, **changes)))
    if family == "llama4_text":
        want, logits = router(randn(50, 32))
    else:
        logits, weights, ids = router(randn(50, 32))
        want = torch.zeros_like(logits).scatter(1, ids, weights)

    bias = getattr(router, "e_score_correction_bias", None)
    weights, ids = impl.moe.route(logits, 3, bias=bias, **options)
    got, grad = torch.zeros_like(logits).scatter(1, ids.long(), weights), torch.randn_like(want)
    close(got, want)
    close(*(torch.autograd.grad(x, router.weight, grad, retain_graph=True) for x in (got, want)))


@pytest.mark.parametrize("family", CONFIGS)
def test_logits_and_all_gradients_match_eager(bitsieve, launches, family):
    tokens, results = randint(2, 50, 2, 9), []
    for model in model_pair(bitsieve, family):
        output = model(tokens, labels=tokens)
        output.loss.backward()
        results.append({"logits": output.logits} | {n: p.grad for n, p in model.named_parameters()})
    close(*results)
    assert {"_plan_alone", "_product", "_combine", "_outer"} <= set(launches)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_lora_on_the_experts_trains_as_on_eager_ones(bitsieve, launches, family):
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    lora = peft.LoraConfig(
        r=2, target_modules=[], target_parameters=targets, init_lora_weights=False
    )
    eager, tokens, results = peft.get_peft_model(model_of(family), lora), randint(2, 50, 2, 9), []
    for model in (bitsieve.moe.use_in(copy.deepcopy(eager)), eager):
        output = model(tokens, labels=tokens)
        output.loss.backward()
        learned = {n: p.grad for n, p in model.named_parameters() if p.requires_grad}
        with torch.no_grad():
            results.append({"trained": output.logits, "inferred": model(tokens).logits} | learned)
    close(*results)
    assert len(learned) == 4 and all(grad.any() for grad in learned.values())
    assert {"_outer", "_product"} <= set(launches)


@pytest.mark.parametrize("family", CONFIGS)
def test_generate(bitsieve, launches, family):
    prompt = randint(2, 50, 2, 4)
    models, launched = model_pair(bitsieve, family), []
    experts_of(models[0]).register_forward_hook(lambda *_: launched.append(len(launches)))
    ours, eager = (m.eval().generate(prompt, max_new_tokens=4, do_sample=False) for m in models)
    assert torch.equal(ours, eager)
    assert len({0, *launched}) == 5, "each of the four steps launches kernels"


@pytest.mark.loader
@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_kernelize(bitsieve, launches, family):
    model, tokens = model_of(family), randint(2, 50, 2, 9)
    want = model(tokens).logits
    kernelize(model)
    close(model(tokens).logits, want)
    assert "_combine" in launches
    assert is_run_by_bitsieve(bitsieve.moe.use_in(model), launches)


def test_registering_by_hand(bitsieve, launches):
    ALL_EXPERTS_FUNCTIONS.register("by hand", bitsieve.moe.experts_forward)
    model = model_of("mixtral")
    assert not is_run_by_bitsieve(model, launches)
    model.set_experts_implementation("by hand")
    assert is_run_by_bitsieve(model, launches)


def test_a_model_compiles_whole(bitsieve):
    torch.compiler.reset()
    ours, eager = (model.model.layers[0].mlp for model in model_pair(bitsieve, "mixtral"))
    x = randn(1, 2, 32)
    close(torch.compile(ours, fullgraph=True, backend="eager")(x), eager(x))


def test_use_in_lasts_through_copies_and_not_into_checkpoints(bitsieve, launches, tmp_path):
    model = model_of("mixtral")
    assert bitsieve.moe.use_in(bitsieve.moe.use_in(model)) is model
    assert is_run_by_bitsieve(copy.deepcopy(model), launches)
    model.save_pretrained(tmp_path)
    assert "bitsieve" not in (tmp_path / "config.json").read_text()
    assert not is_run_by_bitsieve(MODELS.from_pretrained(tmp_path).to(DEVICE), launches)
    model.set_experts_implementation("eager")
    assert not is_run_by_bitsieve(model, launches)


def test_use_in_reaches_sub_configs_through_wrappers(bitsieve, launches, tmp_path):
    vision = {"model_type": "clip_vision_model", **SIZES, "image_size": 4, "patch_size": 2}
    config = transformers.LlavaConfig(vision_config=vision, text_config=config_of("mixtral"))
    model = randomized(transformers.LlavaForConditionalGeneration(config))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        bitsieve.moe.use_in(nn.ModuleDict({"experts": nn.Sequential(model)}))
    assert is_run_by_bitsieve(model, launches)
    # On a GPU, `generate` rewrites all of these if it finds "grouped_mm" among them.
    assert {*model.get_experts_implementation().values()} == {"bitsieve"}
    model.save_pretrained(tmp_path)
    assert "bitsieve" not in (tmp_path / "config.json").read_text()


def test_use_in_leaves_another_copy_its_name(bitsieve, launches, monkeypatch):
    theirs, _ = model_pair(bitsieve, "mixtral")
    other_copy = bitsieve.reference.moe.experts_forward
    monkeypatch.setitem(ALL_EXPERTS_FUNCTIONS._global_mapping, "bitsieve", other_copy)
    assert is_run_by_bitsieve(bitsieve.moe.use_in(model_of("mixtral")), launches)
    assert not is_run_by_bitsieve(theirs, launches)


def test_use_in_says_why_a_model_has_nothing_to_run(bitsieve):
    llama4 = model_of("llama4_text", num_local_experts=4, intermediate_size_mlp=8, head_dim=16)
    for error, message, model in [
        (TypeError, "must be a torch.nn.Module, got str", "mixtral"),
        (ValueError, "no module of it is an experts layer", nn.Linear(2, 2)),
        (ValueError, "no module of it is an experts layer", model_of("llama")),
        (ValueError, r"experts \(Llama4TextExperts\) is outside", llama4),
    ]:
        with pytest.raises(error, match=message):
            bitsieve.moe.use_in(model)


def set_a_new_flag(block):
    block.experts.has_sinks = True


def quantize(block):
    holder = nn.ModuleDict({"mlp": block})
    holder.config = block.experts.config
    finegrained_fp8.replace_with_fp8_linear(holder, [], transformers.FineGrainedFP8Config())


def wrap_a_weight(block):
    block.experts.down_proj = nn.Parameter(block.experts.down_proj.detach().as_subclass(InFloat8))


def override_forward(block):
    block.experts.__class__ = type("Own", (type(block.experts),), {"forward": lambda *_: None})


def kernelize_otherwise(block):
    block.experts.forward = types.MethodType(lambda *_: None, block.experts)


def kernelize_the_block(block):
    block.kernel_layer_name, block.forward = "MoE", types.MethodType(lambda *_: None, block)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (set_a_new_flag, ValueError, "MixtralExperts sets has_sinks=True"),
        (quantize, TypeError, "FP8Experts.*float8_e4m3fn.*quantized"),
        (wrap_a_weight, TypeError, "MixtralExperts.*plain tensors, got InFloat8"),
        (override_forward, ValueError, "Own's forward does not look in"),
        (kernelize_otherwise, ValueError, "MixtralExperts's forward has been replaced"),
        (kernelize_the_block, ValueError, "MoeBlock's forward has been replaced"),
    ],
)
def test_use_in_changes_nothing_if_one_layer_is_refused(bitsieve, spoil, error, message):
    model = model_of("mixtral", num_hidden_layers=2)
    spoil(model.model.layers[1].mlp)
    with pytest.raises(error, match=message):
        bitsieve.moe.use_in(model)
    assert experts_of(model).config._experts_implementation == "eager"


def test_use_in_warns_of_experts_that_it_leaves(bitsieve, launches):
    model = model_of("mixtral")
    model.adapter = nn.ModuleDict({"experts": nn.ModuleList([nn.Linear(2, 2)])})
    with pytest.warns(UserWarning, match=r"adapter.experts \(ModuleList\) is outside"):
        bitsieve.moe.use_in(model)
    assert is_run_by_bitsieve(model, launches)
