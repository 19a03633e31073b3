"""Pretrained Whisper-tiny, from a waveform to tokens, as one program with two entry points.

`listen` computes the log-mel features, runs the encoder, and fills each decoder layer's
cross-attention cache once. `step` then decodes one token, with a cache of its own.

    python -m examples.whisper SPEECH.wav    # 16 kHz, and up to 30 seconds
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import tinsmith

NAME = "openai/whisper-tiny"
PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")


class CachedLayer(nn.Module):
    """One layer of the decoder, with the keys and values of the text so far and of the speech."""

    def __init__(self, layer: Any, config: Any) -> None:
        super().__init__()
        self.layer, self.heads = layer, config.decoder_attention_heads
        lengths = {"text": config.max_target_positions, "speech": config.max_source_positions}
        for name, length in lengths.items():
            shape = (1, self.heads, length, config.d_model // self.heads)
            self.register_buffer(f"{name}_keys", torch.zeros(shape))
            self.register_buffer(f"{name}_values", torch.zeros(shape))

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def attend(self, attention: Any, x: Tensor, *cache_and_mask: Tensor) -> Tensor:
        mixed = F.scaled_dot_product_attention(self.split(attention.q_proj(x)), *cache_and_mask)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def remember(self, speech: Tensor) -> None:
        self.speech_keys.copy_(self.split(self.layer.encoder_attn.k_proj(speech)))
        self.speech_values.copy_(self.split(self.layer.encoder_attn.v_proj(speech)))

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        layer, own = self.layer, self.layer.self_attn
        y = layer.self_attn_layer_norm(x)
        self.text_keys.index_copy_(2, position, self.split(own.k_proj(y)))
        self.text_values.index_copy_(2, position, self.split(own.v_proj(y)))
        is_seen = torch.arange(self.text_keys.shape[2])[None] <= position
        x = x + self.attend(own, y, self.text_keys, self.text_values, is_seen)
        y = layer.encoder_attn_layer_norm(x)
        x = x + self.attend(layer.encoder_attn, y, self.speech_keys, self.speech_values)
        return x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))


class Transcriber(nn.Module):
    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.model, self.hop = model, extractor.hop_length
        self.layers = nn.ModuleList(
            CachedLayer(x, model.config) for x in model.model.decoder.layers
        )
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("bank", torch.tensor(extractor.mel_filters).float().T)

    def listen(self, waveform: Tensor) -> Tensor:
        """Fills the caches of the speech, and returns the encoder's output."""
        size = len(self.window)
        spectrum = torch.stft(waveform, size, self.hop, window=self.window, return_complex=True)
        power = (spectrum.real.square() + spectrum.imag.square())[..., :-1]
        logarithms = (self.bank @ power).clamp(min=1e-10).log10()
        features = (logarithms.maximum(logarithms.max() - 8) + 4) / 4
        speech = self.model.model.encoder(features).last_hidden_state
        for layer in self.layers:
            layer.remember(speech)
        return speech

    def step(self, token: Tensor, position: Tensor) -> Tensor:
        """Returns the logits of the token after this one."""
        decoder = self.model.model.decoder
        x = (decoder.embed_tokens(token) + decoder.embed_positions.weight[position])[None]
        for layer in self.layers:
            x = layer(x, position)
        return self.model.proj_out(decoder.layer_norm(x))[0, 0]


def run(
    model: Any, extractor: Any, waveform: Tensor, prompt: Sequence[int], verify: bool = True
) -> tuple[list[int], list[int]]:
    """Returns the greedy tokens of the program, and of Transformers' own features and model."""
    end, longest = model.config.eos_token_id, model.config.max_target_positions
    padded = F.pad(waveform, (0, extractor.n_samples - len(waveform)))[None]
    examples = {"listen": (padded,), "step": (torch.tensor(prompt[:1]), torch.tensor([0]))}
    program = tinsmith.compile(
        Transcriber(model, extractor).eval(), entry_points=examples, verify=verify
    )
    print(program.report)

    program["listen"](padded)
    ours = list(prompt)
    for position in range(longest - 1):
        logits = program["step"](torch.tensor([ours[position]]), torch.tensor([position]))
        if position + 1 == len(ours):
            ours.append(int(logits.argmax()))
            if ours[-1] == end:
                break

    theirs = list(prompt)
    features = extractor(
        waveform.numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt"
    )
    with torch.no_grad():
        speech = model.model.encoder(features.input_features)
        while len(theirs) < longest and theirs[-1] != end:
            result = model(encoder_outputs=speech, decoder_input_ids=torch.tensor([theirs]))
            theirs.append(int(result.logits[0, -1].argmax()))
    return ours, theirs


if __name__ == "__main__":
    import soundfile

    if len(sys.argv) != 2:
        sys.exit(__doc__)
    processor = WhisperProcessor.from_pretrained(NAME)
    samples, rate = soundfile.read(sys.argv[1], dtype="float32", always_2d=True)
    if rate != processor.feature_extractor.sampling_rate:
        sys.exit(f"Whisper takes 16,000 samples a second, and this file has {rate:,}.")
    model = WhisperForConditionalGeneration.from_pretrained(NAME, dtype=torch.float32).eval()
    prompt = processor.tokenizer.convert_tokens_to_ids(list(PROMPT))
    waveform = torch.tensor(samples.mean(1))
    # The compile's own check runs the encoder many times in NumPy, which takes minutes.
    ours, theirs = run(model, processor.feature_extractor, waveform, prompt, verify=False)
    for runtime, tokens in ("Tinsmith:", ours), ("PyTorch: ", theirs):
        print(runtime, processor.tokenizer.decode(tokens, skip_special_tokens=True))
    print("the tokens are equal" if ours == theirs else "the tokens differ")
