"""Compiled code against Myokit's interpreter and NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cardiuq.compiler.economise import economise
from cardiuq.compiler.graph import Graph, evaluate
from cardiuq.compiler.jacobian import factorise, jacobian
from cardiuq.compiler.read import myokit, read_equations
from cardiuq.compiler.singularities import remove_singularities

POINTS = np.array([[0.731, -1.377, 2.113], [-2.219, 0.413, 0.571], [1.907, 3.141, -0.283]])


def model_text(expressions):
    lines = "\n".join(f"e{i} = {text}" for i, text in enumerate(expressions))
    states = "dot(x) = 0\ndot(y) = 0"
    return f"[[model]]\nc.x = 0\nc.y = 0\n[c]\nt = 0 bind time\np = 1\n{states}\n{lines}\n"


def lower(folder, expressions):
    path = folder / "model.mmt"
    path.write_text(model_text(expressions))
    equations, graph = read_equations(path), Graph()
    p = graph.input("p", static=True)
    nodes = equations.lower(graph, {equations.variables["c.p"].term: lambda _: p})
    roots = [nodes[equations.variables[f"c.e{i}"].term] for i in range(len(expressions))]
    return economise(remove_singularities(roots)), [graph.input("c.x"), graph.input("c.y"), p]


def interpreted(expressions, points):
    model = myokit.parse_model(model_text(expressions))
    names = [myokit.Name(model.get(f"c.{name}")) for name in "xyp"]

    def value(i, point):
        try:
            with np.errstate(all="ignore"):
                result = (
                    model.get(f"c.e{i}").rhs().eval(dict(zip(names, map(myokit.Number, point), strict=True)))
                )
        except myokit.NumericalError, ArithmeticError, ValueError:
            return math.nan
        return result if np.isreal(result) else math.nan

    return np.array([[value(i, point) for i in range(len(expressions))] for point in points], dtype=float)


def test_every_operator_compiles_to_what_myokit_interprets(tmp_path, compiled, cpu):
    expressions = [
        *("+(x - y) / p", "-x^2", "(-x)^2", "x^-3", "abs(x)^1.5", "abs(x)^p", "2^x", "p^2 * x"),
        *("x^floor(p)", "x^ceil(y)", "(x - x)^0.5", "(0 * x)^0", "abs(x - x)^abs(p)", "(x - x)^(y - y)"),
        *("x // y", "x % y", "floor(x) + ceil(y)", "floor(log10(1000)) * x", "log(abs(x), 3)", "log10(y^2)"),
        *("sin(x) + cos(y) * tan(p)", "asin(x / 4) + acos(y / 4) * atan(x)", "sqrt(x^2 + exp(y))"),
        "piecewise(x < 0, 1, y < 0, if(p > 2, 2, 3), 4)",
        "if(not (x >= y) or (x != p and y <= 0), x, y)",
        "if(x == x and p > 1, x / y / p, 1 / (1 / x + 1 / y))",
        "exp(x / 7) + 3 * exp((x + 2) / 7) + exp(-x / 7) + exp(2 * (x - 1) / 7)",
    ]
    expected = interpreted(expressions, POINTS)

    assert np.isfinite(expected).all()
    assert_allclose(compiled(*lower(tmp_path, expressions), POINTS, cpu), expected, rtol=1e-10, atol=1e-14)


def branches(inner):
    binary = st.sampled_from(["({} + {})", "({} - {})", "({} * {})", "({} / {})", "abs({})^atan({})"])
    unary = st.sampled_from(
        [
            "(-{})",
            "(+{})",
            "exp(atan({}))",
            "log(1 + {}^2)",
            "sqrt(abs({}))",
            "({})^3",
            "cos({})",
            "acos(sin({}) / 2)",
        ]
    )
    return st.one_of(
        st.builds(str.format, binary, inner, inner),
        st.builds(lambda form, a: form.format(f"({a})"), unary, inner),
        st.builds("if({} + 0.0137 < {}, {}, floor({} + 0.0137))".format, inner, inner, inner, inner),
        st.builds("({0} / (exp(atan({0})) + {1}^2))".format, inner, inner),
    )


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "p", "x", "0", "1", "2.5", "0.3"]), branches, max_leaves=12
)


@settings(max_examples=25)
@given(st.lists(EXPRESSIONS, min_size=8, max_size=8))
def test_random_expressions_compile_to_what_myokit_interprets(tmp_path_factory, compiled, expressions):
    expected = interpreted(expressions, POINTS)
    defined = np.abs(expected) < 1e6

    found = compiled(*lower(tmp_path_factory.mktemp("random"), expressions), POINTS)

    assert_allclose(found[defined], expected[defined], rtol=1e-6, atol=1e-6)


def test_exponential_and_logarithm_are_accurate_and_keep_their_limits(compiled, cpu):
    graph = Graph()
    x = graph.input("x")
    special = [0.0, -0.0, 1.0, -1.0, 800.0, -800.0, 1e300, -1e300, 1e-300, np.inf, -np.inf, np.nan]
    values = np.concatenate([special, np.linspace(-700, 700, 2001), np.geomspace(1e-200, 1e200, 2001)])

    found = compiled([x.apply("exp"), x.apply("log")], [x], values[:, None], cpu)

    with np.errstate(all="ignore"):
        assert_allclose(found, np.column_stack([np.exp(values), np.log(values)]), rtol=5e-12, atol=1e-300)


@pytest.mark.parametrize(
    ("rate", "root", "value", "slope"),
    [
        # a u / (exp(u) - 1) = a (1 - u / 2 + ...), as in the sodium gate of Luo-Rudy 1991.
        ("0.32 * (x + 47.13) / (1 - exp(-0.1 * (x + 47.13)))", -47.13, 3.2, 0.16),
        # The form of ten Tusscher's calcium current.
        ("4 * (x - 15) * (y * exp(2 * (x - 15) / 26) - 2) / (exp(2 * (x - 15) / 26) - 1)", 15, -52, 6),
        ("(x - 10 * p) / (exp((x - 10 * p) / (4 * p)) - 1)", 20, 8, -0.5),
        ("(1 - exp((-x - 10) / 5)) / (0.1 * (x + 10))", -10, 2, -0.2),
    ],
)
def test_a_rate_and_its_slope_are_smooth_through_zero_over_zero(tmp_path, compiled, rate, root, value, slope):
    (node,), inputs = lower(tmp_path, [rate])
    roots = [node, jacobian([node], inputs[:1])[0, 0]]
    offsets = np.array([0, 1e-13, -1e-10, 1e-7, -1e-4])
    points = np.column_stack([root + offsets, np.ones(5), np.full(5, 2.0)])

    double = compiled(roots, inputs, points)
    single = evaluate(roots, dict(zip(["c.x", "c.y", "p"], points.T, strict=True)), dtype=np.float32)

    assert_allclose(double[:, 0], value + slope * offsets, rtol=1e-9)
    assert_allclose(double[:, 1], slope, rtol=1e-4)
    assert single[0].dtype == np.float32
    assert_allclose(np.column_stack(single), double, rtol=1e-4)
    away = np.column_stack([root + np.linspace(-3, 3, 60), np.ones(60), np.full(60, 2.0)])
    assert_allclose(compiled(roots[:1], inputs, away), interpreted([rate], away), rtol=1e-9)


def test_a_saturated_sigmoid_has_slope_zero(tmp_path, compiled):
    (node,), inputs = lower(tmp_path, ["1 / (1 + exp(x / 0.001))"])

    found = compiled([node, jacobian([node], inputs[:1])[0, 0]], inputs, [[50, 0, 0], [-50, 0, 0]])

    assert_allclose(found, [[0, 0], [1, 0]], atol=1e-200)


def test_the_jacobian_agrees_with_central_differences(tmp_path):
    expressions = [
        "x * y / (1 + x^2) + exp(-y / 3) * sqrt(5 + x)",
        "log(4 + x) * abs(y)^p + if(x < y, sin(x * y), cos(y)) + floor(x)",
        "tan(x / 9) + asin(y / 4) + acos(x / 4) * atan(y) + abs(x)^y",
    ]
    roots, inputs = lower(tmp_path, expressions)
    slopes = jacobian(roots, inputs[:2])

    for (i, j), slope in slopes.items():
        step = 1e-6 * np.eye(3)[j]
        expected = (interpreted(expressions, POINTS + step) - interpreted(expressions, POINTS - step))[
            :, i
        ] / 2e-6
        (found,) = evaluate([slope], dict(zip(["c.x", "c.y", "p"], POINTS.T, strict=True)))
        assert_allclose(found, expected, rtol=1e-6)
    assert len(slopes) == 6


@given(st.integers(1, 12), st.floats(0, 1), st.integers(0, 1000))
def test_sparse_elimination_solves_as_numpy_does(n, density, seed):
    rng, graph = np.random.default_rng(seed), Graph()
    dense = rng.uniform(-1, 1, (n, n)) * (rng.random((n, n)) < density) + (n + 1) * np.eye(n)
    right = rng.normal(size=n)
    matrix = {(i, j): graph.input((i, j)) for i, j in np.argwhere(dense).tolist()}

    solution = factorise(matrix).solve([graph.number(value) for value in right])

    assert_allclose(
        evaluate(solution, {at: dense[at] for at in matrix}), np.linalg.solve(dense, right), atol=1e-13
    )
