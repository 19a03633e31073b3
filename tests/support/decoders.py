"""Tiny causal language models with random weights, one for each family."""

import torch
import transformers as hf

VOCABULARY = 203
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GROUPED = {**_SIZES, "num_key_value_heads": 2}
_ALTERNATING = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": lambda: hf.LlamaConfig(**_GROUPED, tie_word_embeddings=True),
    "qwen2": lambda: hf.Qwen2Config(**_GROUPED, **_ALTERNATING, use_sliding_window=True),
    "qwen3": lambda: hf.Qwen3Config(**_GROUPED, head_dim=24),
    "gemma": lambda: hf.GemmaConfig(**_SIZES, num_key_value_heads=1, head_dim=16),
    "gemma2": lambda: hf.Gemma2Config(
        **_GROUPED,
        **_ALTERNATING,
        head_dim=16,
        attn_logit_softcapping=0.5,
        attn_implementation="eager",
    ),
    "gemma3": lambda: hf.Gemma3TextConfig(**_GROUPED, **_ALTERNATING, head_dim=16),
    "phi": lambda: hf.PhiConfig(**_SIZES),
    "phi3": lambda: hf.Phi3Config(**_GROUPED, sliding_window=20),
    "gpt2": lambda: hf.GPT2Config(**_SIZES, scale_attn_by_inverse_layer_idx=True),
}


def decoder(family):
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(FAMILIES[family]()).eval()


def text(length, seed=0):
    return torch.randint(3, VOCABULARY, (1, length), generator=torch.Generator().manual_seed(seed))
