from tests.support.random_graphs import assert_same, layer, random_graph, tensor, traced
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.passes.layers import layers_of, live_bytes
from tinsmith.passes.order import order


def test_each_branch_is_finished_before_the_next_begins():
    def breadth_first(b, x):
        wide = [layer(b, Linear(), x, 100 + index) for index in range(12)]
        return c.concat(b, [layer(b, Linear(), y, 2) for y in wide], 1)

    graph = traced(breadth_first, tensor(1, 4))
    ordered = order(graph)
    assert max(live_bytes(graph, layers_of(graph))) > 4 * 1200
    assert max(live_bytes(ordered, layers_of(ordered))) < 4 * 150
    assert_same(graph, ordered)


def test_an_order_that_cannot_be_bettered_is_kept():
    graph = traced(lambda b, x: c.add(b, x, layer(b, Linear(), x, 4)), tensor(1, 4))
    assert order(graph) is graph


def test_random_graphs_keep_their_results():
    for seed in range(100):
        graph = random_graph(seed, steps=25)
        assert_same(graph, order(graph))
