import itertools
import random

import pytest

from tinsmith.memory import Buffer, Overlap, Placement, PlacementError, check, place


def planned(buffers, overlaps=(), alignment=1):
    placement = place(buffers, overlaps, alignment)
    check(buffers, overlaps, alignment, placement)
    assert placement.size >= placement.lower_bound
    return placement


def chain(sizes, lead=None):
    buffers = [Buffer(size, step, step + 1) for step, size in enumerate(sizes)]
    return buffers, [Overlap(index + 1, index, lead) for index in range(len(sizes) - 1)]


def random_task(generator, count):
    buffers = []
    for _ in range(count):
        first = generator.randrange(count // 2 + 1)
        size = generator.choice([0, 8, 8, 24, generator.randrange(64)])
        buffers.append(Buffer(size, first, first + generator.choice([0, 1, 1, 2, 6])))
    pairs = itertools.permutations(range(count), 2)
    leads = [None, None, 0, 3, 16, 100]
    return buffers, [
        Overlap(*p, generator.choice(leads)) for p in pairs if generator.random() < 0.5
    ]


def test_random_tasks_pass_the_checker_and_repeat():
    for seed in range(200):
        generator = random.Random(seed)
        task = (*random_task(generator, generator.randrange(12)), generator.choice([1, 4, 16]))
        assert planned(*task) == place(*task)


def test_a_chain_in_place_needs_one_buffer():
    assert planned(*chain([96, 96, 24, 24, 96])).size == 96


def test_an_input_that_lives_on_is_not_overwritten():
    assert planned([Buffer(8, 0, 2), Buffer(8, 1, 2)], [Overlap(1, 0)]).size == 16


def test_a_chain_of_overlaps_jumps_back_up_where_it_can():
    placement = planned(*chain([100, 100, 20, 20, 100, 100, 20, 20, 100, 100], lead=10))
    assert (placement.lower_bound, placement.size) == (120, 120)


def test_the_bound_counts_a_chain_that_cannot_jump():
    placement = planned(*chain([100] * 6, lead=10))
    assert (placement.lower_bound, placement.size) == (150, 150)


def test_scratch_does_not_spoil_a_chain():
    buffers, _ = chain([2700, 1800, 1800, 3600, 900])
    buffers += [Buffer(20, step, step) for step in range(1, 5)]
    overlaps = [Overlap(index + 1, index, lead) for index, lead in enumerate([12, 40, 1803, 2])]
    placement = planned(buffers, overlaps)
    assert placement.size <= 1.02 * placement.lower_bound


def test_the_peak_is_the_fullest_step():
    placement = planned(chain([10, 50, 70, 10])[0], alignment=16)
    assert (placement.size, placement.peak_step) == (64 + 80, 2)


def test_thousands_of_buffers_come_close_to_the_bound():
    generator = random.Random(0)
    buffers = [Buffer(5000, 0, 3100)] * 40
    for step in range(3000):
        life = generator.choice([1, 1, 1, 2, 3, 9])
        buffers.append(Buffer(generator.choice([384, 384, 1152, 1536]) * 128, step, step + life))
    placement = planned(buffers, alignment=64)
    assert placement.size <= 1.05 * placement.lower_bound


@pytest.mark.parametrize(
    ("offsets", "overlap", "complaint"),
    [
        ((0, 8), None, "share bytes"),
        ((0, 4), Overlap(1, 0), "share bytes"),
        ((4, 0), Overlap(1, 0, 8), "share bytes"),
        ((0, 8), Overlap(1, 0, 8), "share bytes"),
        ((0, 18), None, "misaligned"),
        ((0, 28), None, "outside"),
        ((0,), None, "1 offsets for 2"),
    ],
)
def test_the_checker_refuses(offsets, overlap, complaint):
    buffers = [Buffer(16, 0, 1), Buffer(16, 1, 2)]
    with pytest.raises(PlacementError, match=complaint):
        check(buffers, [overlap] if overlap else [], 4, Placement(offsets, 40, 0, 0))


def test_no_valid_placement_is_below_the_bound():
    for seed in range(40):
        generator = random.Random(seed)
        buffers, _ = chain([generator.randrange(1, 5) for _ in range(4)])
        overlaps = [Overlap(i + 1, i, generator.choice([None, 1, 2, 9])) for i in range(3)]
        size = place(buffers, overlaps).lower_bound - 1
        for offsets in itertools.product(*(range(size - b.size + 1) for b in buffers)):
            with pytest.raises(PlacementError):
                check(buffers, overlaps, 1, Placement(offsets, size, 0, 0))
