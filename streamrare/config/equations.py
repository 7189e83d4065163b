"""Parse equations such as `total = price * quantity` into expanded polynomials."""

import ast
import math
import re
from typing import NamedTuple

type Monomial = tuple[str, ...]
"""Sorted field names, each repeated by its exponent. The constant term is ()."""
type Polynomial = dict[Monomial, float]

MAX_EQUATION_LENGTH = 400
MAX_DEGREE = 8
MAX_TERMS = 200
SUPERSCRIPTS = "²³⁴⁵⁶⁷⁸"
OPERATOR_TRANSLATION = str.maketrans(
    {"×": "*", "−": "-", "^": "**"} | {digit: f"**{n}" for n, digit in enumerate(SUPERSCRIPTS, 2)}
)
UNQUOTED_NAME_PATTERN = r"[^\W\d²³⁴⁵⁶⁷⁸][^\W²³⁴⁵⁶⁷⁸]*(?:\.[^\W²³⁴⁵⁶⁷⁸]+)*"
FIELD_NAME_PATTERN = re.compile(rf"`([^`]+)`|(?<![\w.])({UNQUOTED_NAME_PATTERN})")
SYNTAX_HINT = "write it like total = price * quantity, with backticks around unusual field names"


class Equation(NamedTuple):
    """Both sides as expanded polynomials, and the text to display."""

    left: Polynomial
    right: Polynomial
    text: str

    @property
    def fields(self) -> list[str]:
        return sorted({name for term in (*self.left, *self.right) for name in term})

    @property
    def dependent_field(self) -> str | None:
        """The field that is the entire left side, or None."""
        term = next(iter(self.left), ())
        return term[0] if len(term) == 1 and self.left == {term: 1} else None


def parse_equation(text: str) -> Equation:
    """Parse and expand `text`. Raises ValueError if it is invalid, trivial or too large."""
    if len(text) > MAX_EQUATION_LENGTH:
        raise ValueError(f"an equation has at most {MAX_EQUATION_LENGTH} characters")
    names: list[str] = []

    def to_placeholder(match: re.Match[str]) -> str:
        """Replace a field name, such as `from` or `@timestamp`, with a Python identifier."""
        names.append(match[1] or match[2])
        return f" _{len(names) - 1} "

    try:
        sides = (
            FIELD_NAME_PATTERN.sub(to_placeholder, text).translate(OPERATOR_TRANSLATION).split("=")
        )
        left, right = (
            _expand_expression(ast.parse(side.strip(), mode="eval").body, names) for side in sides
        )
    except SyntaxError, ValueError, OverflowError:
        raise ValueError(f"{text!r} is not a polynomial equation; {SYNTAX_HINT}") from None
    except _PolynomialTooLargeError:
        limits = f"degree {MAX_DEGREE} and {MAX_TERMS} terms"
        raise ValueError(f"{text!r} exceeds {limits}") from None
    if not any(_add_polynomials(left, right, -1)):
        raise ValueError(f"{text!r} does not constrain any field")
    return Equation(left, right, re.sub(r"\s*\*\s*", " × ", text.replace("**", "^")).strip())


def subtract_sides(equation: Equation) -> Polynomial:
    """Return left minus right, which is zero where `equation` holds."""
    return _add_polynomials(equation.left, equation.right, -1)


def build_equation(left: Polynomial, right: Polynomial) -> Equation:
    """Return the equation `left = right`, with a text that `parse_equation` accepts."""
    return Equation(left, right, f"{_format_polynomial(left)} = {_format_polynomial(right)}")


class _PolynomialTooLargeError(Exception):
    pass


def _expand_expression(node: ast.expr, names: list[str]) -> Polynomial:
    """Expand `node`, whose placeholder `_i` is `names[i]`. Raises ValueError if not polynomial."""
    match node:
        case ast.Name(id=name):
            return {(names[int(name[1:])],): 1.0}
        case ast.Constant(value=int() | float() as number):
            return _add_polynomials({}, {(): float(number)})
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _add_polynomials({}, _expand_expression(operand, names), -1)
        case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int(power))):
            if power > MAX_DEGREE:
                raise _PolynomialTooLargeError
            result: Polynomial = {(): 1.0}
            factor = _expand_expression(base, names)
            for _ in range(power):
                result = _multiply_polynomials(result, factor)
            return result
        case ast.BinOp(op=operator):
            first = _expand_expression(node.left, names)
            second = _expand_expression(node.right, names)
            if isinstance(operator, ast.Add | ast.Sub):
                return _add_polynomials(first, second, 1 if isinstance(operator, ast.Add) else -1)
            if isinstance(operator, ast.Mult):
                return _multiply_polynomials(first, second)
            if isinstance(operator, ast.Div) and list(second) == [()]:
                return _add_polynomials({}, first, 1 / second[()])
    raise ValueError


def _add_polynomials(first: Polynomial, second: Polynomial, scale: float = 1) -> Polynomial:
    """Return `first + scale * second`, without zero terms."""
    total = first | {term: first.get(term, 0) + scale * value for term, value in second.items()}
    if not all(map(math.isfinite, total.values())):
        raise OverflowError
    if len(total) > MAX_TERMS or max(map(len, total), default=0) > MAX_DEGREE:
        raise _PolynomialTooLargeError
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _multiply_polynomials(first: Polynomial, second: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for term, coefficient in first.items():
        products = {tuple(sorted(term + other)): value for other, value in second.items()}
        total = _add_polynomials(total, products, coefficient)
    return total


def _format_polynomial(polynomial: Polynomial) -> str:
    text = ""
    for term in sorted(polynomial, key=lambda term: (not term, polynomial[term] < 0, term)):
        coefficient = polynomial[term]
        parts = [_format_power(name, term.count(name)) for name in dict.fromkeys(term)]
        if abs(coefficient) != 1 or not parts:
            parts.insert(0, f"{abs(coefficient):.15g}")
        if text:
            text += " − " if coefficient < 0 else " + "
        elif coefficient < 0:
            text = "−"
        text += " × ".join(parts)
    return text or "0"


def _format_power(name: str, power: int) -> str:
    quoted_name = name if re.fullmatch(UNQUOTED_NAME_PATTERN, name) else f"`{name}`"
    return quoted_name + (SUPERSCRIPTS[power - 2] if power > 1 else "")
