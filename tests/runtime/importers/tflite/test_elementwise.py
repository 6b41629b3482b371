"""Element-wise operators and softmax against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.systolic import running

every_type = pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])


@every_type
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
def test_arithmetic_on_every_pair_of_values(cases, dtype, op):
    for seed, case in enumerate(cases(dtype, 8)):
        pairs = np.indices((256, 256)).astype(dtype)
        scales = case.rng.choice([0.001, 0.05, 0.2], 2)
        inputs = [case.fed([256, 256], case.grid(scales[i]), pairs[i]) for i in range(2)]
        output = case.tensor(*case.grid(scales.prod() * 60 if op == "MUL" else scales.sum()))
        case.op(op, inputs, output, op.title(), fusedActivationFunction=max(seed - 4, 0))
        case.check()


@every_type
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (1, 1, 1, 1)])
def test_broadcast_constant(cases, dtype, op, shape):
    for seed, case in enumerate(cases(dtype, 2)):
        grids = [case.grid()] * 3 if op.endswith("IMUM") else [case.grid() for _ in range(3)]
        inputs = [case.fed([20, 3, 5], grids[0]), case.random_constant(shape, grids[1])]
        options = None if op.endswith("IMUM") else op.title()
        case.op(op, inputs[::-1] if seed else inputs, case.tensor(*grids[2]), options)
        case.check()


@every_type
@pytest.mark.parametrize("op", ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"])
def test_activation(cases, dtype, op):
    for case in cases(dtype, 8):
        scale = case.rng.choice([0.005, 0.03, 0.3])
        grid = case.grid(scale)
        case.op(op, [case.every_value(grid)], case.tensor(*case.grid(scale)))
        case.check()


@every_type
@pytest.mark.parametrize("alpha", [0.1, 1.5, -0.3])
def test_leaky_relu(cases, dtype, alpha):
    for case in cases(dtype):
        case.op(
            "LEAKY_RELU", [case.every_value()], case.tensor(*case.grid()), "LeakyRelu", alpha=alpha
        )
        case.check()


@every_type
@pytest.mark.parametrize("shape", [(1, 1, 8), (9, 9, 8), (1, 1, 1)])
def test_prelu(cases, dtype, shape):
    for case in cases(dtype):
        inputs = [case.fed([1, 9, 9, 8]), case.random_constant(shape, case.grid(0.004))]
        case.op("PRELU", inputs, case.tensor(*case.grid()))
        case.check()


def check_on_the_array(case):
    model = case.check()
    [got], metadata = running.run(
        "fast", None, [model.outputs[0].tensor], {model.inputs[0].tensor: case.feeds[0]}
    )
    assert got.tolist() == case.run() and len(metadata.programs) == 1
    assert {x.op for x in metadata.placements if "CPU" in x.device} <= {"FlipSign", "Identity"}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("op", ["MUL", "PRELU"])
def test_a_gain_for_each_channel_runs_on_the_array(cases, dtype, op):
    for seed, case in enumerate(cases(dtype, 4)):
        inputs = [case.fed([2, 9, 9, 5]), case.random_constant([1, 1, 5], case.grid(0.004))]
        options = {"options": "Mul", "fusedActivationFunction": seed} if op == "MUL" else {}
        case.op(
            op,
            inputs[::-1] if options and seed % 2 else inputs,
            case.tensor(*case.grid()),
            **options,
        )
        check_on_the_array(case)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("op", ["MUL", "SUB"])
def test_two_functions_of_one_tensor_as_in_swish_run_on_the_array(cases, dtype, op):
    for seed, case in enumerate(cases(dtype, 4)):
        x = case.op("RELU_N1_TO_1", [case.every_value()], case.tensor(*case.grid(0.01)))
        gate = case.op("LOGISTIC", [x], case.tensor(*case.exact_grid(1 / 256, -128)))
        inputs = [gate, x] if seed % 2 else [x, gate]
        case.op(op, inputs, case.tensor(*case.grid(0.01)), op.title())
        check_on_the_array(case)


@pytest.mark.parametrize(
    "op", ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]
)
def test_indices_are_compared_and_selected_as_in_an_embedding(cases, op):
    [case] = cases("int8", 1)
    ids = case.fed([1, 3], ("int32",), np.int32([[-2, 0, 3]]))
    chosen = case.op(op, [ids, case.constant(0)], case.tensor("bool"))
    case.op("SELECT_V2", [chosen, case.constant(7), ids], case.tensor("int32"))
    case.check()


@every_type
@pytest.mark.parametrize(("op", "grid"), [("LOGISTIC", (1 / 256, -128)), ("TANH", (1 / 128, 0))])
def test_squashing(cases, dtype, op, grid):
    for case in cases(dtype, 10):
        x = case.every_value(case.grid(case.rng.choice([0.01, 0.05, 2])))
        case.op(op, [x], case.tensor(*case.exact_grid(*grid)))
        case.check()


def test_tanh_at_ties(cases):
    for case in cases("int8", 20):
        tie = np.arctanh((case.rng.integers(127) + 0.5) / 128)
        case.op("TANH", [case.every_value(("int8", tie / 20))], case.tensor("int8", 1 / 128))
        case.check()


@every_type
@pytest.mark.parametrize("classes", [1, 2, 10, 300])
def test_softmax(cases, dtype, classes):
    for case in cases(dtype, 6):
        x = case.fed([40, classes], case.grid(case.rng.choice([0.002, 0.03, 0.2, 30])))
        output = case.tensor(*case.exact_grid(1 / 256, -128))
        case.op("SOFTMAX", [x], output, "Softmax", beta=case.rng.choice([1, 0.7]))
        case.check()


def test_softmax_clamps_a_certain_class(cases):
    [case] = cases("int8", 1)
    x = case.fed([1, 3], ("int8", 1, 0), np.int8([[100, -100, -100]]))
    case.op("SOFTMAX", [x], case.tensor("int8", 1 / 256, -128), "Softmax", beta=1)
    case.check()
    assert case.run() == [[127, -128, -128]]


@pytest.mark.parametrize("source", ["int8", "uint8"])
@pytest.mark.parametrize("target", ["int8", "uint8"])
def test_requantize(cases, source, target):
    for seed, (case, other) in enumerate(zip(cases(source, 6), cases(target, 6), strict=True)):
        grid = case.grid() if seed else case.exact_grid(0.5, 3)
        output = other.grid(0.03 * seed) if seed else other.exact_grid(0.5, 3)
        case.op("QUANTIZE", [case.every_value(grid)], case.tensor(*output))
        case.check()


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_float_input_and_output(cases, dtype):
    for case in cases(dtype):
        grid = case.grid()
        halves = np.float32(np.arange(-600, 600) / 2 * grid[1])
        x = case.op("QUANTIZE", [case.fed([1200], ("float32",), halves)], case.tensor(*grid))
        case.op("DEQUANTIZE", [x], case.tensor("float32"))
        case.check()


def test_float16_and_per_channel_weights_are_dequantized(cases):
    [case] = cases("float32", 1)
    halves = case.constant(np.float16([[0.1], [2.5]]))
    channels = case.constant(np.int8([[1, -2, 3], [4, 5, -6]]), [0.5, 0.25], axis=0)
    y = case.fed([2, 3])
    for weights in (halves, channels):
        reals = case.op("DEQUANTIZE", [weights], case.tensor("float32"))
        y = case.op("MUL", [y, reals], case.tensor("float32"), "Mul")
    case.check()


def test_cast_of_pixels(cases):
    [case] = cases("uint8", 1)
    case.op("CAST", [case.every_value(("uint8",))], case.tensor("float32"))
    case.check()


@pytest.mark.parametrize(
    "op",
    ["RELU", "LEAKY_RELU", "PRELU", "QUANTIZE", "MUL", "ADD", "MEAN", "SUM", "ABS", "BATCH_MATMUL"],
)
def test_scales_within_a_float_s_last_bit_of_ties(cases, op):
    # Here it shows whether LiteRT works out the multiplier in single or in double precision.
    for case in cases("int8", 16):
        grid = case.grid(zero_point=0)
        other = case.grid(1, zero_point=0) if op in ("PRELU", "MUL", "BATCH_MATMUL") else grid
        factor = 1 if other is grid else other[1]
        output = case.tensor(*case.exact_grid(grid[1] * factor * 6 / 5, 0))
        inputs, options = [case.fed([256, 1], grid, np.arange(256).astype("i1")[:, None])], {}
        if op in ("MEAN", "SUM"):
            inputs.append(case.constant([1]))
        elif op == "LEAKY_RELU":
            options = {"alpha": 0.6}
        elif op not in ("RELU", "QUANTIZE", "ABS"):
            inputs.append(case.fed([1, 1], other, np.int8([[1]])))
        table = {"MEAN": "Reducer", "BATCH_MATMUL": "BatchMatMul", "LEAKY_RELU": "LeakyRelu"}
        case.op(
            op,
            inputs,
            output,
            (table | {"SUM": "Reducer", "MUL": "Mul", "ADD": "Add"}).get(op),
            **options,
        )
        case.check()


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("op", "options"), [("ABS", {}), ("EXP", {}), ("GELU", {}), ("GELU", {"approximate": True})]
)
def test_other_functions(cases, dtype, op, options):
    for case in cases(dtype, 6):
        x, output = case.every_value(case.grid(0.02)), case.tensor(*case.grid(0.02))
        case.op(op, [x], output, op.title(), **options)
        case.check()


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("op", ["ELU", "LOG"])
def test_functions_without_options(cases, dtype, op):
    for case in cases(dtype, 20):
        case.op(op, [case.every_value(case.grid(0.02))], case.tensor(*case.grid(0.02)))
        case.check()


def test_rsqrt(cases):
    for case in cases("int8", 20):
        x, output = case.every_value(case.grid(0.02, -128)), case.grid(0.02, -128)
        case.op("RSQRT", [x], case.tensor(*output))
        case.check()


@pytest.mark.parametrize("op", ["NEG", "SQRT", "RSQRT", "SQUARE", "DIV", "REDUCE_PROD"])
def test_float_functions(cases, op):
    [case] = cases("float32", 1)
    inputs = [case.fed([2, 2], value=np.float32([[0.5, 2], [3, 9]]))]
    inputs += {"DIV": [case.constant(np.float32(3))], "REDUCE_PROD": [case.constant([1])]}.get(
        op, []
    )
    case.op(op, inputs, case.tensor("float32"), "Reducer" if op == "REDUCE_PROD" else None)
    case.check()


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_squared_difference(cases, dtype):
    for case in cases(dtype, 4):
        inputs = [case.fed([100, 1]), case.fed([1, 100])]
        case.op("SQUARED_DIFFERENCE", inputs, case.tensor(*case.grid(0.5, -128)))
        case.check()
