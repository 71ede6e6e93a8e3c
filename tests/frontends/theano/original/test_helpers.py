import pytensor.tensor as pt
import pytest

import ape


def test_shapes_may_depend_on_values():
    x = pt.dvector("x")
    kept = x[x > 0]
    outer = pt.outer(kept, x)
    shapes = ape.shape_of_variables([x], [outer], None, input_values={x: [1.0, -1, 2]})
    assert [shapes[v] for v in (x, kept, outer)] == [(3,), (2,), (2, 3)]
    assert ape.shape_of_variables([kept], [kept.sum()], {kept: (5,)})[kept] == (5,)


def test_nodes_come_in_order_and_each_makes_a_graph_of_its_own():
    x = pt.dmatrix("x")
    square = x * x
    nodes = ape.list_of_nodes([x], [pt.dot(square, pt.exp(square))])
    assert [str(node.op) for node in nodes] == ["Mul", "Exp", "Dot"]
    graphs = list(ape.graph_iter(nodes))
    assert [(len(g.apply_nodes), len(g.inputs)) for g in graphs] == [(1, 1), (1, 1), (1, 2)]
    assert str(graphs[0].toposort()[0]) == str(nodes[0])


def test_names_become_unique_and_clean():
    variables = [pt.dscalar(name) for name in ("a.b", None, "a.b", "var_1", "a.b_2")]
    ape.give_variables_names(variables)
    assert [v.name for v in variables] == ["a.b", "var_2", "a.b_3", "var_1", "a.b_2"]
    assert ape.clean_variable(variables[0]).name == "a_dot_b"


@pytest.mark.parametrize("wrong", [None, 3, "x", [None], [3], {"x": 3}], ids=repr)
def test_arguments_of_the_wrong_type_are_explained(wrong):
    x = pt.dvector("x")
    calls = [
        ape.graph_iter,
        ape.clean_variable,
        ape.give_variables_names,
        lambda given: ape.list_of_nodes(given, [x + 1]),
        lambda given: ape.list_of_nodes([x], given),
        lambda given: ape.shape_of_variables(given, [x + 1], {x: (2,)}),
        lambda given: ape.shape_of_variables([x], given, {x: (2,)}),
        lambda given: ape.shape_of_variables([x], [x + 1], {x: (2,)}, input_values=[given, 1]),
        lambda given: ape.shape_of_variables([x], [x + 1], [given, 1]),
    ]
    for call in calls:
        with pytest.raises(ape.ApeError):
            call(wrong)


def test_a_variable_is_neither_a_list_nor_a_node():
    x = pt.vector("x", shape=(2,))
    with pytest.raises(ape.ApeError, match="must be a list, not TensorVariable"):
        ape.give_variables_names(x)
    with pytest.raises(ape.ApeError, match="must be a PyTensor Apply, not TensorVariable"):
        ape.graph_iter([x])
