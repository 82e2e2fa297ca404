"""The routers and the experts of real model classes, at small sizes."""

import copy
import importlib

import kernels
import pytest
import torch
import transformers
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ..helpers import DEVICE, randint, randn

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


def model_pair(bitsieve, family):
    ALL_EXPERTS_FUNCTIONS.register("bitsieve", bitsieve.moe.experts_forward)
    eager = transformers.AutoModelForCausalLM.from_config(
        config_of(family), experts_implementation="eager"
    )
    ours = copy.deepcopy(randomized(eager))
    ours.set_experts_implementation("bitsieve")
    return ours, eager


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
    assert {"_plan_alone", "_dispatch", "_combine", "_dots"} <= set(launches)


@pytest.mark.parametrize("family", CONFIGS)
def test_generate(bitsieve, launches, family):
    prompt = randint(2, 50, 2, 4)
    ours, eager = (
        model.eval().generate(prompt, max_new_tokens=4, do_sample=False)
        for model in model_pair(bitsieve, family)
    )
    assert torch.equal(ours, eager)
    assert launches.count("_combine") == 4


@pytest.mark.loader
@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_kernelize(bitsieve, launches, family):
    _, model = model_pair(bitsieve, family)
    tokens = randint(2, 50, 2, 9)
    want = model(tokens).logits
    experts = model.model.layers[0].mlp.experts
    kernels.replace_kernel_forward_from_hub(type(experts), "Experts")
    repository = kernels.LayerRepository("bitsieve/bitsieve", layer_name="Experts", revision="v1")
    with kernels.use_kernel_mapping({"Experts": {DEVICE: repository}}, inherit_mapping=False):
        kernels.kernelize(model, mode=kernels.Mode.TRAINING | kernels.Mode.TORCH_COMPILE)
    close(model(tokens).logits, want)
    assert "_combine" in launches
