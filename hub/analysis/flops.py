"""Model FLOPs utilisation, by PaLM's convention: no recomputation, and attention counted in full (c = 1)."""

import math
import re
from dataclasses import dataclass

from hub.store.derive import positive
from parsers.model.records import Config

# Dense bf16 peaks in TFLOP/s, the more specific names first.
PEAKS = {
    "H100 PCIe": 756,
    "H800 PCIe": 756,
    "H100": 989,
    "H800": 989,
    "GH200": 989,
    "H200": 989,
    "H20": 148,
    "B200": 2250,
    "A100": 312,
    "A800": 312,
    "V100": 125,  # fp16: it has no bf16
    "MI300X": 1300,
    "910B": 354,
}
_UNCOUNTED = ("multi_latent_attention", "mtp_num_layers", "hybrid_override_pattern", "experimental_attention_variant")


@dataclass(frozen=True)
class Utilisation:
    mfu: float | None
    missing: tuple[str, ...] = ()  # the facts to set
    peak_tflops: float | None = None
    gpu: str | None = None  # where the peak is that of a GPU in our table


def peak_tflops(gpu: object) -> float | None:
    words = set(re.findall(r"pcie|(?:gh|mi|[ahbv])?\d+[bx]?", str(gpu).lower()))
    return next((peak for name, peak in PEAKS.items() if words.issuperset(name.lower().split())), None)


def flops_per_token(config: Config, attention: float = 1) -> float | None:
    """`attention` is c: 1 counts all of the attention matrix, 1/2 only what a causal mask leaves."""

    def get(*keys: str, default: float = math.nan) -> float:
        return next((value for key in keys if (value := positive(config.get(key))) > 0), default)

    if (given := get("flops_per_token")) > 0:
        return given
    layers, hidden, heads = get("num_layers", "num_hidden_layers"), get("hidden_size"), get("num_attention_heads")
    head_size = get("kv_channels", "head_dim", default=hidden / heads)
    scores = 12 * attention * layers * heads * head_size * get("seq_length")
    experts = get("num_experts", "moe_num_experts", default=1) > 1
    if any(config.get(key) for key in _UNCOUNTED) or (experts and not get("moe_router_topk") > 0):
        return None

    groups = (
        get("num_query_groups")
        if config.get("group_query_attention")
        else get("num_key_value_heads", "num_kv_heads", default=heads)
    )
    width = get("ffn_hidden_size", "intermediate_size", default=math.nan if config.get("swiglu") else 4 * hidden)
    moe_layers = _moe_layers(config.get("moe_layer_freq"), layers) if experts else 0
    routed = get("moe_router_topk", default=0) * get("moe_ffn_hidden_size", default=width)
    widths = (layers - moe_layers) * width + moe_layers * (
        routed + get("moe_shared_expert_intermediate_size", default=0)
    )
    weights = 2 * layers * hidden * head_size * (heads + groups) + (3 if config.get("swiglu") else 2) * hidden * widths
    if (by_shape := 6 * (weights + hidden * get("padded_vocab_size", "vocab_size")) + scores) > 0:
        return by_shape

    # 6N holds only where every parameter is used and trained.
    parameters = get("parameters", "params")
    if parameters > 0 and not experts and not get("trainable_parameters") < parameters / 2:
        return 6 * parameters + (scores if scores > 0 else 0)
    return None


def _moe_layers(pattern: object, layers: float) -> float:
    if isinstance(pattern, str):
        flags = re.findall(r"\d+", pattern)
        return flags.count("1") if len(flags) == layers else math.nan
    return math.ceil(layers / pattern) if isinstance(pattern, int) and pattern > 0 and layers > 0 else layers


def utilisation(config: Config, tokens_per_s_per_gpu: float | None) -> Utilisation:
    flops, given = flops_per_token(config), positive(config.get("peak_tflops"))
    peak = given if given > 0 else peak_tflops(config.get("gpu"))
    if flops and peak and tokens_per_s_per_gpu:
        return Utilisation(tokens_per_s_per_gpu * flops / (peak * 1e12), (), peak, None if given > 0 else config["gpu"])
    missing = []
    if not tokens_per_s_per_gpu:
        missing = [key for key in ("seq_length", "global_batch_size", "world_size") if not config.get(key)]
    if not flops:
        plain = not config.get("parameters") and not any(config.get(key) for key in (*_UNCOUNTED, "num_experts"))
        missing.append("parameters" if plain else "flops_per_token")
    if not peak:
        missing.append("peak_tflops" if config.get("gpu") else "gpu")
    return Utilisation(None, tuple(missing))
