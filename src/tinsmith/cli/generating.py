"""Implements `generate`, which compiles or loads a language model and continues a prompt."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tinsmith
from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.errors import InputError


def generate(
    model: Annotated[
        str, Argument(help="A Hugging Face causal model's name or folder, or a .tin of one.")
    ],
    text: Annotated[str | None, Argument(metavar="[PROMPT]", help="The text to continue.")] = None,
    prompt: Annotated[str | None, Option(help="The text to continue, as an option.")] = None,
    tokens: Annotated[
        str | None, Option(help="A prompt of token numbers, as in 1,2,3. It needs no tokenizer.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="A tokenizer's name or folder. By default, the model's.")
    ] = None,
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the chat template.")] = False,
    max_new_tokens: Annotated[int, Option(min=0, help="The most tokens to write.")] = 32,
    temperature: Annotated[float, Option(min=0, help="0 takes the likeliest token.")] = 0.0,
    top_k: Annotated[int | None, Option(min=1, help="Draw among so many tokens.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Makes the draws repeatable.")] = None,
    max_tokens: Annotated[int | None, Option(help="The longest context. By default, 2048.")] = None,
    precision: Annotated[
        str | None, Option(help="dynamic-int8, which is the default, dynamic-int4 or float32.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(help="A UTF-8 text file, or a .npy of token numbers with a text a row.")
    ] = None,
    target: Annotated[str | None, Option(help="A CPU. By default, this one.")] = None,
    threads: options.Threads = 1,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the compiled model as a .tin file.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compile or load a language model, and continue a prompt.

    \b
    Example:
      tinsmith generate HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time" -o smol.tin
    """
    from tinsmith.language.model import LanguageModel

    is_saved = model.endswith(".tin")
    if sum(given is not None for given in (text, prompt, tokens)) != 1:
        raise InputError("Give one prompt: a text, or token numbers with --tokens.")
    if is_saved and (max_tokens, precision, calibration) != (None, None, None):
        raise InputError(f"{model} is compiled, so its context and its precision are fixed.")
    options.check_output(output, Path(model), calibration)
    words = None
    if tokens is None or tokenizer or (calibration and calibration.suffix != ".npy"):
        if is_saved and not tokenizer:
            raise InputError("A .tin holds no tokenizer.\n  Give --tokenizer NAME, or --tokens.")
        from tinsmith.frontends.torch.causal_model import open_tokenizer

        words = open_tokenizer(tokenizer or model)
    ids = _encoded(words, text or prompt or "", chat) if tokens is None else _numbers(tokens)
    if is_saved:
        compiled = tinsmith.load(model, target, threads)
    else:
        given = {"max_tokens": max_tokens, "precision": precision, "target": target}
        settings: dict[str, Any] = {key: x for key, x in given.items() if x is not None}
        texts = calibration and _calibration(calibration, words)
        compiled = tinsmith.compile_language_model(
            model, calibration=texts, threads=threads, **settings
        )
    if not isinstance(compiled, LanguageModel):
        raise InputError(f"{model} is no language model.\n  Run it with `tinsmith run`.")
    if output:
        compiled.save(output)
    whole = compiled.generate(ids, max_new_tokens, temperature=temperature, top_k=top_k, seed=seed)
    new = whole[0, len(ids) :].tolist()
    written = None if words is None else words.decode(new, skip_special_tokens=True)
    shown = ",".join(map(str, new)) if written is None else written
    show(shown, {"prompt_tokens": ids, "tokens": new, "text": written}, as_json)


def _encoded(tokenizer: Any, text: str, chat: bool) -> list[int]:
    if chat and not tokenizer.chat_template:
        raise InputError("The tokenizer has no chat template.\n  Leave --chat out.")
    if chat:
        turns = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    if not (ids := tokenizer.encode(text, add_special_tokens=not chat)):
        raise InputError("The prompt has no tokens.")
    return list(ids)


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--tokens takes numbers, as in 1,2,3, not {text!r:.60}") from None


def _calibration(path: Path, tokenizer: Any) -> Any:
    import numpy as np

    try:
        if path.suffix == ".npy":
            return np.atleast_2d(np.load(path))
        return [tokenizer.encode(path.read_text("utf-8"), verbose=False)]
    except (ValueError, EOFError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
