from collections import Counter

from tests.support import op_db
from tests.support.op_db import Verdict
from tests.support.tools import require_module


def test_a_seeded_slice_of_pytorchs_own_samples():
    require_module("expecttest")
    judged = list(op_db.Judge().run(op_db.samples(per_operator=2, share=0.08)))
    assert not [(s.name, s.description, s.detail) for s in judged if s.verdict in op_db.FAULTS]
    core = Counter(sample.verdict for sample in judged if sample.is_core)
    assert core[Verdict.RIGHT] >= 0.95 * core.total() > 100
