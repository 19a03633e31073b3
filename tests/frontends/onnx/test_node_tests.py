from collections import Counter

import pytest

from tests.support.onnx_models import compiled, interpreted
from tests.support.onnx_node_tests import REFUSED, RIGHT, judge, node_tests


@pytest.mark.parametrize(
    ("run", "share", "least"), [(interpreted, 0.2, 0.85), (compiled, 0.008, 0.5)]
)
def test_a_seeded_sample_of_onnxs_own_tests(run, share, least, tmp_path):
    judged = {name: judge(run, *case, tmp_path) for name, *case in node_tests(share)}
    assert {
        n: said for n, (verdict, said) in judged.items() if verdict not in (RIGHT, REFUSED)
    } == {}
    counts = Counter(verdict for verdict, _ in judged.values())
    assert counts[RIGHT] >= least * counts.total() > 2


@pytest.mark.parametrize(
    "name", ["attention_4d_with_qk_matmul_bias", "convinteger_with_padding", "reshape_one_dim"]
)
def test_the_specification_wins_where_onnx_runtime_differs_or_fails(name, tmp_path):
    ((_, *case),) = node_tests(only=f"^test_{name}$")
    assert judge(compiled, *case, tmp_path) == (RIGHT, "")
