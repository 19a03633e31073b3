"""Pretrained SmolLM2-135M-Instruct answers a question, beside eager float32 PyTorch.

python -m examples.smollm2 [float32 | dynamic-int8 | dynamic-int4]
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tinsmith

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain what a compiler does."


def run(
    model: Any, prompt: Sequence[int], count: int, precision: str
) -> tuple[list[int], list[int]]:
    """Returns the greedy tokens of the compiled model, and of PyTorch."""
    lm = tinsmith.compile_language_model(model, precision=precision)
    print(lm.report)
    ids = torch.tensor([prompt])
    ours = lm.generate(ids, max_new_tokens=count)
    theirs = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return ours[0, len(prompt) :].tolist(), theirs[0, len(prompt) :].tolist()


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    ours, theirs = run(model, prompt["input_ids"], 32, sys.argv[1] if sys.argv[1:] else "float32")
    print(f"Tinsmith: {tokenizer.decode(ours)}\nPyTorch:  {tokenizer.decode(theirs)}")
    print("the tokens are equal" if ours == theirs else "the tokens differ")
