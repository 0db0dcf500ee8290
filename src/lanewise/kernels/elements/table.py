"""Every element-wise function: its name, its operands, and where it is written."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Typing(Enum):
    NUMPY = auto()  # as the ufunc of the same name
    COMMON = auto()  # the promoted type of the operands
    FLOAT = auto()  # the same, but integers become floats as they do for np.tanh
    INTEGER = auto()  # the promoted type, which must be an integer
    OWN = auto()  # see `promotion.resolve_types`


class Function(NamedTuple):
    arity: int
    typing: Typing
    module: str  # under lanewise.kernels; it defines `name(*operands, target)`
    cost: int  # roughly the vector instructions that it takes in f32


FUNCTIONS: dict[str, Function] = {}


def _enter(module: str, typing: Typing, arity: int, **costs: int) -> None:
    for name, cost in costs.items():
        FUNCTIONS[name] = Function(arity, typing, module, cost)


_NUMPY, _COMMON, _FLOAT, _INTEGER, _OWN = Typing

_enter("elements.arithmetic", _NUMPY, 1, positive=0, conjugate=0, negative=1, absolute=1, fabs=1)
_enter("elements.arithmetic", _NUMPY, 1, square=1, sqrt=6, reciprocal=5, sign=5)
_enter("elements.arithmetic", _NUMPY, 1, floor=1, ceil=1, trunc=1, rint=1)
_enter("elements.arithmetic", _NUMPY, 1, deg2rad=1, rad2deg=1, radians=1, degrees=1)
_enter("elements.arithmetic", _NUMPY, 2, add=1, subtract=1, multiply=1, divide=5, copysign=3)
_enter("elements.arithmetic", _NUMPY, 2, minimum=2, maximum=2, fmin=3, fmax=3, heaviside=6)
_enter("elements.arithmetic", _NUMPY, 2, nextafter=12, ldexp=20)
_enter("elements.arithmetic", _COMMON, 1, round=1)
_enter("elements.arithmetic", _COMMON, 3, clip=2)
_enter("elements.logic", _NUMPY, 1, isnan=1, isinf=2, isfinite=2, signbit=1)
_enter("elements.logic", _NUMPY, 1, logical_not=1, invert=1, bitwise_count=8)
_enter("elements.logic", _NUMPY, 2, equal=1, not_equal=1, less=1, less_equal=1)
_enter("elements.logic", _NUMPY, 2, greater=1, greater_equal=1)
_enter("elements.logic", _NUMPY, 2, logical_and=1, logical_or=1, logical_xor=1)
_enter("elements.logic", _NUMPY, 2, bitwise_and=1, bitwise_or=1, bitwise_xor=1)
_enter("elements.logic", _NUMPY, 2, left_shift=2, right_shift=2)
_enter("elements.logic", _OWN, 3, where=1)
_enter("elements.division", _NUMPY, 2, floor_divide=30, remainder=30, fmod=25)
_enter("elements.powers", _NUMPY, 2, power=90, float_power=180)
_enter("elements.fixed_point", _INTEGER, 2, saturating_add=1, saturating_sub=1, rounding_average=1)
_enter("elements.fixed_point", _OWN, 2, absd=2)
_enter("elements.fixed_point", _OWN, 3, quantize=10)

_enter("math.exponential", _NUMPY, 1, exp=17, exp2=15, expm1=20)
_enter("math.logarithm", _NUMPY, 1, log=25, log2=27, log10=27, log1p=28)
_enter("math.logarithm", _NUMPY, 2, logaddexp=45, logaddexp2=45)
_enter("math.hyperbolic", _NUMPY, 1, tanh=18, sinh=30, cosh=25, arcsinh=50, arccosh=45, arctanh=40)
_enter("math.trigonometric", _NUMPY, 1, sin=25, cos=25, tan=30)
_enter("math.angles", _NUMPY, 1, arctan=25, arcsin=25, arccos=28)
_enter("math.angles", _NUMPY, 2, arctan2=35)
_enter("math.roots", _NUMPY, 1, cbrt=35)
_enter("math.roots", _NUMPY, 2, hypot=20)
_enter("math.gaussian", _FLOAT, 1, erf=28, gelu=21, normal_cdf=22)
_enter("math.activations", _FLOAT, 1, sigmoid=17, gelu_tanh=19, mish=19)
_enter("math.activations", _FLOAT, 2, elu=20, silu=19, softplus=38)
_enter("math.piecewise", _COMMON, 2, relu=1)
_enter("math.piecewise", _FLOAT, 3, hardsigmoid=3, hardswish=6)

# Terms that `evaluate` itself handles. All but `literal` take one operand of any type.
CONVERSIONS = ("literal", "astype", "promote", "saturating_cast", "bitcast", "byteswap")
