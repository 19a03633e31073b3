"""Gives ONNX's names for the functions that QNN computes correctly."""

from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction
from tinsmith.ops.reduction import Reduction

UNARY = {
    UnaryFunction.NEG: "Neg",
    UnaryFunction.ABS: "Abs",
    UnaryFunction.SIGN: "Sign",
    UnaryFunction.NOT: "Not",
    UnaryFunction.FLOOR: "Floor",
    UnaryFunction.CEIL: "Ceil",
    UnaryFunction.ROUND: "Round",
    UnaryFunction.SQRT: "Sqrt",
    UnaryFunction.RECIPROCAL: "Reciprocal",
    UnaryFunction.EXP: "Exp",
    UnaryFunction.LOG: "Log",
    UnaryFunction.SIN: "Sin",
    UnaryFunction.COS: "Cos",
    UnaryFunction.TANH: "Tanh",
    UnaryFunction.SIGMOID: "Sigmoid",
    UnaryFunction.GELU: "Gelu",
    UnaryFunction.HARDSIGMOID: "HardSigmoid",
    UnaryFunction.HARDSWISH: "HardSwish",
}

BINARY = {
    BinaryFunction.ADD: "Add",
    BinaryFunction.SUB: "Sub",
    BinaryFunction.MUL: "Mul",
    BinaryFunction.DIV: "Div",
    BinaryFunction.POW: "Pow",
    BinaryFunction.MAX: "Max",
    BinaryFunction.MIN: "Min",
    BinaryFunction.AND: "And",
    BinaryFunction.OR: "Or",
    BinaryFunction.XOR: "Xor",
}

COMPARISONS = {
    Comparison.EQUAL: "Equal",
    Comparison.LESS: "Less",
    Comparison.LESS_EQUAL: "LessOrEqual",
}

REDUCTIONS = {
    Reduction.SUM: "ReduceSum",
    Reduction.MEAN: "ReduceMean",
    Reduction.MAX: "ReduceMax",
    Reduction.MIN: "ReduceMin",
}
