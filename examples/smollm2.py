"""Pretrained SmolLM2-135M-Instruct. One entry point reads the prompt and another decodes a token.
They share the weights, and the KV cache, which becomes state in the arena.

    python -m examples.smollm2 [float32 | dynamic-int8]
"""

import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import tinsmith
from examples.common import compare, show

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain what a compiler does."


def load() -> tuple[PreTrainedModel, list[int]]:
    """The model, and the tokens of a question."""
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    chat = [{"role": "user", "content": QUESTION}]
    tokens = AutoTokenizer.from_pretrained(NAME).apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True
    )
    return model.eval(), tokens["input_ids"]


def with_cache(model: PreTrainedModel, length: int) -> nn.Module:
    model.generation_config.update(use_cache=True, cache_implementation="static")
    return TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=length).eval()


def step_inputs(tokens: Sequence[int], start: int) -> dict[str, Tensor]:
    positions = torch.arange(start, start + len(tokens))
    return {"input_ids": torch.tensor([tokens]), "cache_position": positions}


def compile_steps(
    step: nn.Module, prompt: Sequence[int], precision: str, threads: int = 1
) -> tinsmith.Program:
    """The shapes of a call pick the entry point, so the program is called as the module is."""
    examples = {"prefill": step_inputs(prompt, 0), "decode": step_inputs(prompt[:1], len(prompt))}
    return tinsmith.compile(step, precision=precision, threads=threads, entry_points=examples)


@torch.no_grad()
def greedy(step: Callable[..., Tensor], prompt: Sequence[int], count: int) -> list[int]:
    tokens, start = list(prompt), 0
    for _ in range(count):
        logits = step(**step_inputs(tokens[start:], start))
        start = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def run(
    model: PreTrainedModel, prompt: Sequence[int], count: int, precision: str
) -> tuple[list[int], list[int]]:
    """The greedy tokens of the compiled model, and of eager float32 PyTorch."""
    step = with_cache(model, len(prompt) + count)
    program = compile_steps(step, prompt, precision)
    ours, theirs = greedy(program, prompt, count), greedy(step, prompt, count)
    show(precision, program, compare(program, step, **step_inputs(theirs[-1:], len(prompt))))
    return ours, theirs


if __name__ == "__main__":
    ours, theirs = run(*load(), 32, sys.argv[1] if sys.argv[1:] else "float32")
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    print(f"Tinsmith: {tokenizer.decode(ours)}\nPyTorch:  {tokenizer.decode(theirs)}")
    print("the tokens are equal" if ours == theirs else "the tokens differ")
