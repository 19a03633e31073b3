"""Opens a Hugging Face causal language model, traces it, and runs it as the oracle.

The trace has no cache. Transformers lets a caller supply the attention function, so each layer's
attention arrives as one operator, and all else is imported as for any module.
"""

import copy
import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tinsmith.errors import InputError, ToolchainError, UnsupportedError
from tinsmith.frontends.torch.diagnosis import summary
from tinsmith.frontends.torch.model import import_model
from tinsmith.frontends.torch.oracle import TRACING
from tinsmith.frontends.torch.rules.causal import causal_attention
from tinsmith.ir import Array, Graph

WRAPPER = "wrapped"
"""Each module path in a trace starts with this, before the model's own."""

_IMPLEMENTATION = "tinsmith"
_LAYER_TYPES = {"full_attention", "sliding_attention"}


def _transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise ToolchainError(
            "Language models need Transformers.\n  pip install 'tinsmith[language]'"
        ) from None
    return transformers


def _pretrained(kind: str, name: str | os.PathLike[str], **options: Any) -> Any:
    loader = getattr(_transformers(), kind)
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:
        raise InputError(f"{kind} cannot open {name} ({summary(error)})") from error


def open_tokenizer(name: str) -> Any:
    return _pretrained("AutoTokenizer", name)


class _Logits(nn.Module):
    """Gives the logits of some rows of a sequence whose tokens have these positions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.add_module(WRAPPER, model)

    def forward(self, tokens: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        logits: Tensor = self.get_submodule(WRAPPER)(
            input_ids=tokens,
            position_ids=positions,
            attention_mask=torch.ones_like(tokens),
            logits_to_keep=rows,
            use_cache=False,
            return_dict=True,
        ).logits
        return logits


class CausalModel:
    """The user's model in float32. It is left as it was found."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, str | os.PathLike):
            model = _pretrained("AutoModelForCausalLM", model, dtype=torch.float32)
        is_model = isinstance(model, _transformers().PreTrainedModel)
        if not is_model or not model.can_generate() or model.config.is_encoder_decoder:
            raise InputError(
                "expected a Hugging Face causal language model, or its name or folder, but got"
                f" {type(model).__name__}.\n  Open it with AutoModelForCausalLM."
            )
        if model.training:
            raise InputError("The model is in training mode.\n  Call model.eval() first.")
        if any(
            parameter.dtype in (torch.float16, torch.bfloat16) for parameter in model.parameters()
        ):
            model = copy.deepcopy(model).float()
        self._model, self._config = model, model.config.get_text_config()
        self.name = type(model).__name__
        self.vocabulary: int = model.get_input_embeddings().weight.shape[0]
        self.longest: int | None = getattr(self._config, "max_position_embeddings", None)
        end = model.generation_config.eos_token_id
        self.end_tokens = tuple(np.ravel([] if end is None else end).tolist())
        if others := set(getattr(self._config, "layer_types", None) or ()) - _LAYER_TYPES:
            raise UnsupportedError(
                f"{self.name} has layers of the kind {', '.join(sorted(others))}, and only full and"
                " sliding attention have a cache here."
            )

    def extents(self) -> set[int]:
        """Returns the sizes that the model's tensors may have, whatever its input is."""
        tensors = (*self._model.parameters(), *self._model.buffers())
        settings = (n for n in self._config.to_dict().values() if isinstance(n, int))
        return {*settings, *(extent for tensor in tensors for extent in tensor.shape)} - {0}

    def trace(self, tokens: int, rows: int) -> Graph:
        """Returns a graph from int64 tokens and positions `[1, tokens]` and `[rows]`, to logits."""
        positions = torch.arange(tokens)[None] % (self.longest or tokens)
        example = positions % self.vocabulary, positions, torch.arange(rows) % tokens
        with TRACING, self._own_attention():
            return import_model(_Logits(self._model).eval(), example).graph

    @contextmanager
    def _own_attention(self) -> Iterator[None]:
        library, before = _transformers(), self._config._attn_implementation

        def window(*_: Any, local_size: int | None = None, **__: Any) -> Tensor | None:
            """Stands in for a mask. Its shape carries a sliding layer's window."""
            return None if local_size is None else torch.empty(0, local_size)

        def attend(
            module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
        ) -> tuple[Tensor, None]:
            if (mask is not None and mask.numel()) or options.get("s_aux") is not None:
                raise UnsupportedError(f"{self.name} adds terms of its own to attention's scores.")
            scale = options.get("scaling") or q.shape[-1] ** -0.5
            # Transformers leaves the cap out when it uses PyTorch's fused attention.
            cap = None if before == "sdpa" else options.get("softcap")
            size = None if mask is None else mask.shape[1]
            return causal_attention(q[0], k[0], v[0], scale, size, cap).transpose(0, 1)[None], None

        library.AttentionInterface.register(_IMPLEMENTATION, attend)
        library.AttentionMaskInterface.register(_IMPLEMENTATION, window)
        self._config._attn_implementation = _IMPLEMENTATION
        try:
            yield
        finally:
            self._config._attn_implementation = before

    def logits(self, tokens: Array) -> Array:
        """Returns the untouched model's `[length, vocabulary]` for `[1, length]`."""
        with TRACING, torch.no_grad():
            result = self._model(torch.from_numpy(tokens), use_cache=False, return_dict=True)
        return np.asarray(result.logits[0].numpy())

    def write(self, count: int, length: int, seed: int) -> list[Array]:
        """Returns texts `[1, length]` that the model draws itself, each from a random token."""
        random = torch.Generator().manual_seed(seed)
        tokens, cache = [torch.randint(self.vocabulary, (count, 1), generator=random)], None
        parameters = inspect.signature(self._model.forward).parameters
        keyword = "cache" if "cache" in parameters else "past_key_values"  # Its older name.
        with TRACING, torch.no_grad():
            for _ in range(length - 1):
                step = self._model(tokens[-1], use_cache=True, return_dict=True, **{keyword: cache})
                tokens.append(_drawn(step.logits[:, -1], random)[:, None])
                cache = getattr(step, keyword)
        return list(torch.cat(tokens, 1).numpy()[:, None])

    def importance(self, texts: Sequence[Array]) -> dict[str, float]:
        """Returns, by module path, the divergence that a unit of noise energy in its output causes.

        That is the Fisher information: the squared gradient of the log-likelihood of drawn tokens.
        """
        outputs: list[tuple[str, Tensor]] = []
        random, found = torch.Generator().manual_seed(0), dict[str, float]()
        paths = {
            module: path
            for path, module in self._model.named_modules()
            if any(weight.ndim == 2 for weight in module.parameters(recurse=False))
        }

        def keep(module: nn.Module, _: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                outputs.append((paths[module], output.requires_grad_()))

        with TRACING, torch.enable_grad():
            hooks = [module.register_forward_hook(keep) for module in paths]
            try:
                for text in texts:
                    outputs.clear()
                    logits = self._model(
                        torch.from_numpy(text), use_cache=False, return_dict=True
                    ).logits[0]
                    loss = nn.functional.cross_entropy(
                        logits, _drawn(logits.detach(), random), reduction="sum"
                    )
                    gradients = torch.autograd.grad(
                        loss, [y for _, y in outputs], materialize_grads=True
                    )
                    for (path, _), gradient in zip(outputs, gradients, strict=True):
                        found[path] = found.get(path, 0) + float(gradient.square().mean())
            finally:
                for hook in hooks:
                    hook.remove()
        return found


def _drawn(logits: Tensor, random: torch.Generator) -> Tensor:
    """Draws a token for each row. This is many times faster than `torch.multinomial`."""
    sums = logits.softmax(-1).cumsum(-1)
    draws = torch.rand(len(sums), 1, generator=random) * sums[:, -1:]
    return torch.searchsorted(sums, draws)[:, 0].clamp(max=sums.shape[1] - 1)
