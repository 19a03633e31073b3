"""Compiled language models against Transformers, on tiny random configurations."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import tinsmith
from tests.support.decoders import FAMILIES, decoder, text
from tinsmith.cli import app
from tinsmith.language.checking import divergence

MAX_TOKENS = 64


@pytest.fixture(scope="module")
def llama():
    model = decoder("llama")
    return model, tinsmith.compile_language_model(model, MAX_TOKENS)


def in_pieces(lm, model, counts):
    """Returns PyTorch's logits and ours, at the end of each piece of one text."""
    ids, ends = text(sum(counts)), np.cumsum(counts)
    lm.reset()
    ours = torch.cat([lm(piece) for piece in ids.split(counts, 1)])
    with torch.no_grad():
        return model(ids).logits[0, ends - 1].numpy(), ours.numpy()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sampled(4)
def test_each_family_gives_pytorchs_logits_up_to_the_last_place(family):
    model = decoder(family)
    before = model.config.to_dict(), model.config._attn_implementation
    lm = tinsmith.compile_language_model(model, MAX_TOKENS, "float32")
    assert (model.config.to_dict(), model.config._attn_implementation) == before
    for counts in ([37, 1, 2, 19, 5], [1, 4]):
        np.testing.assert_allclose(*in_pieces(lm, model, counts), atol=1e-4)


def test_narrow_weights_are_small_and_near(llama):
    model, int8 = llama
    calibration = (text(length, seed=length) for length in (5, 64, 100))
    int4 = tinsmith.compile_language_model(
        model, MAX_TOKENS, "dynamic-int4", calibration, threads=2
    )
    parameters = sum(parameter.numel() for parameter in model.parameters())
    for lm, most_bits, most_divergence in (int8, 10, 1e-3), (int4, 7, 0.02):
        assert 0 < divergence(*in_pieces(lm, model, [33, 1, 10, 20])) < most_divergence
        assert 8 * lm.report.weight_bytes < most_bits * parameters
        assert 0 < lm.report.divergence < 2 * most_divergence and lm.report.warning is None


def test_what_does_not_fit_is_refused_and_changes_nothing(llama):
    _, lm = llama
    lm.reset()
    lm(text(60))
    twin = copy.deepcopy(lm)
    with pytest.raises(tinsmith.InputError, match=r"5 tokens do not fit.* 64, and 60 are in use"):
        lm(text(5))
    for bad in ([], [[1], [2]], [1.0], [-1], [203], "text"):
        with pytest.raises(tinsmith.InputError):
            lm(bad)
    with pytest.raises(tinsmith.InputError, match="65 tokens do not fit"):
        lm.generate(text(65))
    assert torch.equal(lm(text(4)), twin(text(4)))


def test_generation_stops_and_draws(llama):
    _, lm = llama
    prompt = text(5)
    greedy = lm.generate(prompt, 1000, eos_token_id=[])
    assert greedy.shape == (1, MAX_TOKENS + 1) and torch.equal(greedy[:, :5], prompt)
    assert lm.generate(prompt, eos_token_id=int(greedy[0, 5])).shape == (1, 6)
    first, again, other = (lm.generate(prompt, 9, temperature=1, seed=s) for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(
        lm.generate(prompt, 9, temperature=1, top_k=1, eos_token_id=[]), greedy[:, :14]
    )


def test_a_saved_model_generates_without_torch(llama, tmp_path):
    _, lm = llama
    lm.save(tmp_path / "lm.tin")
    script = (
        "import sys, tinsmith; lm = tinsmith.load(sys.argv[1]);"
        "print(lm.generate([5, 6, 7, 8, 9], 8).tolist()); assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "lm.tin"])
    assert json.loads(printed) == lm.generate([5, 6, 7, 8, 9], 8).tolist()


def test_the_exported_loop_generates_the_same_tokens(llama, tmp_path):
    _, lm = llama
    lm.export(tmp_path, "lm")
    prompt = text(34)[0].tolist()
    (tmp_path / "user.c").write_text(f"""
        #include <stdio.h>
        #include "lm_generate.h"
        static _Alignas(LM_ARENA_ALIGN) unsigned char arena[LM_ARENA_BYTES];
        int main(void) {{
            int32_t tokens[100] = {{{str(prompt)[1:-1]}}};
            int length = 34, too_long = LM_MAX_TOKENS + 1;
            lm_init(arena);
            if (lm_generate(arena, tokens, &too_long, 100) != LM_ERROR_DOES_NOT_FIT) return 1;
            if (lm_generate(arena, tokens, &length, 100)) return 2;
            for (int i = 0; i < length; ++i) printf("%d ", (int)tokens[i]);
        }}
    """)
    sources = [path.name for path in tmp_path.glob("*.[cS]")]
    flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", "user"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "user"]).split()
    assert list(map(int, printed)) == lm.generate(prompt, 100)[0].tolist()


def test_the_command_compiles_a_folder_and_then_runs_its_file(llama, tmp_path):
    model, lm = llama
    model.save_pretrained(tmp_path / "model")
    saved, common = str(tmp_path / "lm.tin"), ["--tokens", "5,6,7", "--json"]
    for words in ([str(tmp_path / "model"), "--max-tokens", "64", "-o", saved], [saved]):
        result = CliRunner().invoke(app, ["generate", *words, *common], catch_exceptions=False)
        assert json.loads(result.stdout)["tokens"] == lm.generate([5, 6, 7])[0, 3:].tolist()


def test_a_model_that_mixes_tokens_in_another_way_is_refused():
    model = decoder("llama")
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, y: y + y.cumsum(1))
    with pytest.raises((tinsmith.MismatchError, tinsmith.UnsupportedError)):
        tinsmith.compile_language_model(model, MAX_TOKENS, "float32")


@pytest.mark.parametrize(
    "options",
    [{"max_tokens": 0}, {"precision": "int8"}, {"calibration": []}, {"calibration": [[999]]}],
)
def test_bad_arguments_are_refused(llama, options):
    with pytest.raises(tinsmith.InputError):
        tinsmith.compile_language_model(llama[0], **options)
