"""Small versions of the models in examples/, with random weights."""

import pytest
import torch
from torch import nn

import tinsmith
from examples import common, ecapa_tdnn, efficientdet, stylization
from tests.support.eager import Function, assert_same
from tests.support.tools import require, require_module


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_stylization():
    assert stylization.run(stylization.Stylizer(width=4, blocks=1), 16) > 80


def test_the_speaker_model_in_a16w8_has_the_same_bits_on_tosa():
    require_module("tosa_tools")
    decibels, exact = ecapa_tdnn.run(ecapa_tdnn.Ecapa(16, 2, 8), 24, ["tosa"])
    assert decibels > 20
    assert exact


class Pyramid(nn.Module):
    """Five levels with shared heads, as in EfficientDet, whose package the tests do not have."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6())
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.Conv2d(8, 9 * width, 1))
            for width in (5, 4)
        )

    def forward(self, image):
        levels = [self.stem(image)]
        for _ in range(4):
            levels.append(nn.functional.max_pool2d(levels[-1], 3, 2, 1))
        for index in reversed(range(4)):
            levels[index] = levels[index] + nn.functional.interpolate(levels[index + 1], None, 2)
        return [[head(level) for level in levels] for head in self.heads]


def test_a_pyramids_wide_concatenations_in_int8():
    assert efficientdet.run(efficientdet.Anchors(Pyramid(), 5), 32, "int8") > 25


@pytest.mark.parametrize(
    ("precision", "least_db", "least_found"), [("float32", 80, 1), ("int8", 24, 0.8)]
)
@pytest.mark.sampled(1)
def test_rt_detr(precision, least_db, least_found):
    require_module("transformers")
    from examples import rt_detr

    result = rt_detr.run(rt_detr.Detector(width=8, queries=10, depth=1), 64, precision)
    assert result.decibels > least_db
    assert result.found >= least_found
    require(result.xtensa_stack_bytes is not None, "the Xtensa compiler")
    assert result.xtensa_stack_bytes < 7488


def test_vit_and_whisper_take_keywords_and_give_their_output_classes():
    require_module("transformers")
    import transformers

    from examples import encoders

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.ViTConfig(**sizes, intermediate_size=24, image_size=32)
    vit = transformers.ViTForImageClassification(config)
    assert encoders.run(vit, "pixel_values", lambda: common.images(1, 32), "logits") > 80
    config = transformers.WhisperConfig(**sizes, encoder_ffn_dim=24, max_source_positions=10)
    whisper = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    sound = lambda: torch.randn(1, 80, 20)  # noqa: E731
    assert encoders.run(whisper, "input_features", sound, "last_hidden_state") > 80


@pytest.fixture
def llama():
    require_module("transformers")
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        initializer_range=0.3,
        **heads,
    )
    return LlamaForCausalLM(config).eval()


def test_a_llama_with_a_kv_cache_decodes_pytorchs_tokens(llama):
    from examples import smollm2

    ours, theirs = smollm2.run(llama, [5, 7, 9], 12, "float32")
    assert ours == theirs
    assert len(set(theirs)) > 3


def test_whisper_gives_pytorchs_tokens_from_a_waveform():
    require_module("transformers")
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    from examples import whisper

    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    config = WhisperConfig(
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        **{"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        **{"d_model": 32, "max_source_positions": 50, "max_target_positions": 16, "init_std": 0.3},
    )
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(config).eval()
    extractor = WhisperFeatureExtractor(chunk_length=1)
    ours, theirs = whisper.run(model, extractor, torch.randn(12000) / 10, [5, 7])
    assert ours == theirs
    assert len(set(theirs)) > 4


def test_a_static_cache_needs_no_buffers_and_a_growing_one_is_refused(llama):
    from transformers import DynamicCache, StaticCache

    def stepper(cache):
        step = Function(lambda s, ids: s.llama(ids, None, None, s.cache).logits, llama=llama)
        step.cache = cache
        return step

    tokens = torch.tensor([[5, 7, 9, 2]])
    step = stepper(StaticCache(config=llama.config, max_cache_len=4))
    program = tinsmith.compile(step, (tokens[:, :1],))
    ours = torch.cat([program(token) for token in tokens.split(1, 1)], 1)
    assert_same(ours, llama(tokens).logits.detach(), 1e-4)
    with pytest.raises(tinsmith.UnsupportedError, match="use a StaticCache"):
        tinsmith.compile(stepper(DynamicCache(config=llama.config)), (tokens,))
    with pytest.raises(tinsmith.UnsupportedError, match="Pass use_cache=False"):
        tinsmith.compile(llama, (tokens,))
