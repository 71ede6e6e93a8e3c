"""Tiny configurations of the architectures that the `llm` graph covers."""

import json

import pytest

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 64}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SIZES |= {f"{kind}_token_id": 0 for kind in ("pad", "bos", "eos")} | {"initializer_range": 0.2}
MIXED = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
MIXED |= {"sliding_window": 6, "head_dim": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "dtype": "bfloat16"}
LINEAR = {f"linear_{side}_head_dim": 8 for side in ("key", "value")}
LINEAR |= {f"linear_num_{side}_heads": 2 for side in ("key", "value")}
LINEAR |= {"layer_types": ["linear_attention", "full_attention"]}
LONG = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
SHARED = {"num_hidden_layers": 4, "layer_types": MIXED["layer_types"] * 2}
SHARED |= {"num_kv_shared_layers": 2, "global_head_dim": 16}
SHARED |= {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 8}
TWO = SIZES | {"num_hidden_layers": 2, "head_dim": 8}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
RECURRENT = {
    "mamba": TWO | {"state_size": 8},
    "mamba2": TWO | {"state_size": 8, "num_heads": 8, "n_groups": 1, "chunk_size": 8},
    "jamba": TWO | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    "qwen3_next": TWO | LINEAR | {"mlp_only_layers": [0, 1]},
    "granitemoehybrid": TWO
    | MAMBA
    | {"layer_types": ["mamba", "attention"], "num_local_experts": 0},
    "lfm2": TWO | {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": TWO | MAMBA | {"mamba_d_ssm": 64},
    "inkling_text": TWO  # a window and convolutions in one layer
    | {"layer_types": ["hybrid_sliding", "hybrid"], "sliding_window_size": 6, "swa_head_dim": 8}
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 2}
    | {"moe_intermediate_size": 16, "n_routed_experts": 8},
    "nemotron_h": SIZES
    | {"num_hidden_layers": 3, "hybrid_override_pattern": "M-*", "head_dim": 8, "n_groups": 1}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 8, "chunk_size": 8},
}
FIELDS = RECURRENT | {
    "rwkv": TWO,
    "recurrent_gemma": TWO | {"num_hidden_layers": 3, "lru_width": 32},
    "opt": SIZES | {"ffn_dim": 48},
    "xglm": SIZES | {"ffn_dim": 48},
    "llama": SIZES,
    "qwen3": SIZES | {"head_dim": 16},
    "mistral": SIZES | {"sliding_window": 6},
    "gemma2": SIZES | MIXED,
    "gemma3": {"text_config": SIZES | MIXED},
    "gemma4_text": SIZES | MIXED | SHARED,
    "phi3": SIZES | {"rope_scaling": LONG, "original_max_position_embeddings": 8},
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 64, "vocab_size": 64}
    | {"bos_token_id": 0, "eos_token_id": 0},
    "mixtral": SIZES | EXPERTS | {"num_local_experts": 4},
    "qwen3_moe": SIZES | EXPERTS | {"moe_intermediate_size": 16},
    "olmoe": SIZES | EXPERTS,
    "qwen3_5_text": SIZES | LINEAR | {"num_hidden_layers": 2, "head_dim": 16},
}


def write(folder, kind, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({"model_type": kind, **FIELDS.get(kind, SIZES), **changes}))
    return path


def model(kind, **changes):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **(FIELDS[kind] | changes))
    return hf.AutoModelForCausalLM.from_config(config).eval()
