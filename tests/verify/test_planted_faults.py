import pytest

from tests.support.planted_faults import trial


@pytest.mark.parametrize("zeros", [False, True], ids=["ordinary example", "example of zeros"])
@pytest.mark.parametrize(
    ("stage", "count", "caught"),
    [
        ("pass", 5, {"refused"}),
        ("quantizer", 5, {"refused", "warned"}),
        ("kernel", 2, {"refused"}),
    ],
)
def test_every_planted_fault_that_changes_a_result_is_caught(stage, count, caught, zeros):
    trials = [trial(stage, seed, zeros) for seed in range(zeros * count, (zeros + 1) * count)]
    harmful = [(outcome, fault) for matters, outcome, fault in trials if matters]
    assert len(harmful) >= 1
    assert [fault for outcome, fault in harmful if outcome not in caught] == []
