"""Arithmetic and logical expressions over signals, for searches and formulas.

Python's `ast` parses the text, and an allow-list of node types translates it to a polars
expression. Nothing is executed, so an expression can reach only signals and `FUNCTIONS`.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np
import polars as pl

from canfuse.arrays import Floats
from canfuse.errors import InputError
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal

MAX_EXPRESSION_CHARACTERS = 4000
MAX_EXPRESSION_DEPTH = 100
_MAX_NODE_COUNT = 20_000  # Counts a subexpression once for each use in the polars expression.
_TIME_COLUMN = "time"
_SYNTAX_HINT = (
    "Write, for example, speed_mps > 10 and abs(steering_deg) > 30. Put a name with spaces or "
    "punctuation between backticks."
)
# Quoted text first, so that it is not rewritten; then SQL's and C's spellings of the operators.
_TOKEN = re.compile(
    r"""`(?P<name>[^`]+)`|"[^"]*"|'[^']*'|[“”](?P<text>[^“”]*)[“”]|[<>=!]=|<>|&&|\|\||[=^!#\s\u2212≤≥≠]"""
    r"|(?<![\w.])(?:and|or|not|true|false)(?![\w.])",
    re.IGNORECASE,
)
_SPELLINGS = {
    **{"=": "==", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=", "^": "**", "\u2212": "-"},
    **{"&&": " and ", "||": " or ", "!": " not ", "and": "and", "or": "or", "not": "not"},
    **{"true": "True", "false": "False", "#": "?"},  # A comment would hide the rest.
}
type _BinaryOperator = Callable[[pl.Expr, pl.Expr], pl.Expr]
_ARITHMETIC: dict[type[ast.operator], _BinaryOperator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type[ast.cmpop], _BinaryOperator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# By name: the argument count, and the translation.
FUNCTIONS: dict[str, tuple[int, Callable[..., pl.Expr]]] = {
    **{
        name: (1, getattr(pl.Expr, name))
        for name in (
            *("abs", "sqrt", "exp", "log", "log10", "sign", "floor", "ceil", "round"),
            *("sin", "cos", "tan", "degrees", "radians"),
        )
    },
    "asin": (1, pl.Expr.arcsin),
    "acos": (1, pl.Expr.arccos),
    "atan": (1, pl.Expr.arctan),
    "atan2": (2, pl.arctan2),
    "hypot": (2, lambda x, y: (x * x + y * y).sqrt()),
    "min": (2, lambda x, y: pl.when(x <= y).then(x).when(x > y).then(y)),
    "max": (2, lambda x, y: pl.when(x >= y).then(x).when(x < y).then(y)),
    "derivative": (
        1,
        lambda x: (x + 0 * pl.col(_TIME_COLUMN)).diff() / pl.col(_TIME_COLUMN).diff(),
    ),
}


@dataclass(frozen=True)
class Expression:
    """A validated expression, from `parse_expression`.

    Attributes:
        text: The source text.
        signal_names: The signals that it reads, as written. `Catalog.resolve_name` resolves them.
        tags: The arguments of its `tag("...")` calls.
        is_condition: Whether it is a comparison or a logical operation, and not a number.
    """

    text: str
    signal_names: tuple[str, ...]
    tags: tuple[str, ...]
    is_condition: bool
    _tree: ast.expr = field(repr=False, compare=False)
    _quoted_names: dict[str, str] = field(repr=False, compare=False)
    _translation: pl.Expr | None = field(repr=False, compare=False)  # None if it names states.

    @cached_property
    def bounds(self) -> list[tuple[str, float, float]]:
        """Each (signal name, minimum, maximum) outside which the condition cannot hold.

        A search evaluates only the times within them. With a derivative, which needs consecutive
        samples, there are none.
        """
        if "derivative" in self.text.lower():
            return []
        is_conjunction = isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.And)
        terms = ast.iter_child_nodes(self._tree) if is_conjunction else [self._tree]
        bounds = []
        for term in terms:
            if not isinstance(term, ast.Compare):
                continue
            for op, pair in zip(term.ops, pairwise([term.left, *term.comparators]), strict=True):
                low, high = pair[::-1] if isinstance(op, ast.Gt | ast.GtE) else pair
                for node, limit, is_maximum in ((low, high, True), (high, low, False)):
                    name, value = _get_name(node, self._quoted_names), _get_number(limit)
                    if name and value is not None and not isinstance(op, ast.NotEq):
                        bounds.append(
                            (name, *((-math.inf, value) if is_maximum else (value, math.inf)))
                        )
        return [bound for bound in bounds if bound[0] in self.signal_names]

    def compute_values(
        self,
        signals: Mapping[str, Signal],
        time_s: Floats,
        tag_values: Mapping[str, Floats] | None = None,
    ) -> Floats:
        """Return the value at each of the increasing `time_s`. A condition gives 1 or 0.

        `signals` has one entry for each of `signal_names`, and `tag_values` has 1 or 0 at
        `time_s` for each of `tags`. The result is NaN where it is undefined or depends on a gap.
        Raises InputError if a signal does not have the named state.
        """
        translation = self._translation
        if translation is None:
            translation = _Translator(self._quoted_names, signals).translate_node(self._tree)
        columns = {_TIME_COLUMN: time_s}
        for index, name in enumerate(self.signal_names):
            columns[f"signal{index}"] = resample(signals[name], time_s)
        for index, tag in enumerate(self.tags):
            columns[f"tag{index}"] = (tag_values or {})[tag]
        # The DataFrame constructor would start a thread pool to convert NaN.
        series = [pl.Series(name, column, nan_to_null=True) for name, column in columns.items()]
        table = pl.DataFrame(series).with_columns(result=translation)
        values: Floats = table["result"].to_numpy()
        return np.where(np.isfinite(values), values, np.nan)


def parse_expression(text: str, *, allows_tags: bool = False) -> Expression:
    """Validate `text`, or raise InputError with the cause. `tag("...")` needs `allows_tags`."""
    if not text.strip():
        raise InputError("The expression is empty.", _SYNTAX_HINT)
    if len(text) > MAX_EXPRESSION_CHARACTERS:
        raise InputError(f"An expression has at most {MAX_EXPRESSION_CHARACTERS:,} characters.")
    quoted_names: dict[str, str] = {}

    def normalize_token(match: re.Match[str]) -> str:
        if match["name"]:
            quoted_names[placeholder := f"__quoted{len(quoted_names)}"] = match["name"]
            return f" {placeholder} "
        if match["text"] is not None:
            return repr(match["text"])
        return " " if match[0].isspace() else _SPELLINGS.get(match[0].lower(), match[0])

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_TOKEN.sub(normalize_token, text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"'{text[:200]}' is not a valid expression.", _SYNTAX_HINT) from error
    translator = _Translator(quoted_names, None)
    translation = translator.translate_node(tree)
    if translator.tags and not allows_tags:
        raise InputError("tag() can be used only in a search.")
    is_condition = isinstance(tree, ast.Compare | ast.BoolOp) or (
        (isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not)) or _is_tag_call(tree)
    )
    return Expression(
        text,
        tuple(translator.signal_names),
        tuple(translator.tags),
        is_condition,
        tree,
        quoted_names,
        None if translator.has_state_names else translation,
    )


def merge_sample_times_s(*times_s: Floats) -> Floats:
    """Return the sorted union of `times_s`, the grid on which no input sample is missed."""
    # A stable sort merges presorted runs in linear time.
    merged_s = np.sort(np.concatenate([np.empty(0), *times_s]), kind="stable")
    return merged_s[np.diff(merged_s, prepend=-np.inf) > 0]


def _is_tag_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "").lower() == "tag"


def _get_name(node: ast.expr, quoted_names: dict[str, str]) -> str | None:
    """Return the dotted name that `node` spells, or None if it is not a name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return None
    return ".".join(quoted_names.get(part, part) for part in (node.id, *parts[::-1]))


def _get_number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -float(value)
    return None


class _Translator:
    """Translates each allowed node to a Float64 expression. Null is unknown, as in SQL."""

    def __init__(self, quoted_names: dict[str, str], signals: Mapping[str, Signal] | None) -> None:
        self._quoted_names, self._signals = quoted_names, signals
        self._node_count = 0
        self.signal_names: dict[str, int] = {}  # Column index by name.
        self.tags: dict[str, int] = {}
        self.has_state_names = False

    def translate_node(self, node: ast.expr, depth: int = 0, use_count: int = 1) -> pl.Expr:
        self._node_count += use_count
        if depth > MAX_EXPRESSION_DEPTH or self._node_count > _MAX_NODE_COUNT:
            raise InputError("The expression is nested too deeply.", "Simplify it.")

        def translate_child(child: ast.expr, repeat_count: int = 1) -> pl.Expr:
            return self.translate_node(child, depth + 1, use_count * repeat_count)

        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                return pl.lit(float(value), pl.Float64)
            case ast.Name(id="pi"):
                return pl.lit(math.pi, pl.Float64)
            case ast.Name() | ast.Attribute() if name := _get_name(node, self._quoted_names):
                return pl.col(f"signal{self.signal_names.setdefault(name, len(self.signal_names))}")
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -translate_child(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return translate_child(operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return (translate_child(operand) == 0).cast(pl.Float64)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                result = _ARITHMETIC[type(op)](translate_child(left), translate_child(right))
                return result.fill_nan(None)  # Polars orders NaN above all numbers.
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise InputError("& and | are not supported.", "Write 'and' and 'or'.")
            case ast.BoolOp(op=op, values=values):
                combine = operator.and_ if isinstance(op, ast.And) else operator.or_
                conditions: list[pl.Expr] = [translate_child(value) != 0 for value in values]
                return reduce(combine, conditions).cast(pl.Float64)
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                conditions = [
                    _COMPARISONS[type(op)](
                        self._translate_operand(left, right, translate_child),
                        self._translate_operand(right, left, translate_child),
                    )
                    for op, (left, right) in zip(
                        ops, pairwise([node.left, *node.comparators]), strict=True
                    )
                ]
                return reduce(operator.and_, conditions).cast(pl.Float64)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                is_true = translate_child(test, 2) != 0
                result = pl.when(is_true).then(translate_child(body))
                return result.when(~is_true).then(translate_child(orelse))
            case ast.Call(args=[ast.Constant(value=str() as tag)], keywords=[]) if _is_tag_call(
                node
            ):
                return pl.col(f"tag{self.tags.setdefault(tag, len(self.tags))}")
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                argument_count, function = self._get_function(name, len(arguments))
                operands = [translate_child(child, 2 * argument_count - 1) for child in arguments]
                return function(*operands).cast(pl.Float64).fill_nan(None)
        source = re.sub(
            r"__quoted\d+", lambda match: self._quoted_names.get(match[0], ""), _format_node(node)
        )
        raise InputError(f"An expression cannot contain {source[:80]}.", _SYNTAX_HINT)

    def _translate_operand(
        self, node: ast.expr, other: ast.expr, translate_child: Callable[[ast.expr], pl.Expr]
    ) -> pl.Expr:
        """Translate one side of a comparison. Quoted text names a state of the `other` side."""
        name = _get_name(other, self._quoted_names)
        if not (name and isinstance(node, ast.Constant) and isinstance(node.value, str)):
            return translate_child(node)
        self.has_state_names = True
        if self._signals is None or not len(self._signals[name]):
            return pl.lit(None, pl.Float64)
        choices = self._signals[name].choices
        for code, state in choices.items():
            if state.casefold() == node.value.strip().casefold():
                return pl.lit(float(code), pl.Float64)
        raise InputError(
            f"{name} has no state '{node.value}'.",
            f"Its states are {', '.join(choices.values())}." if choices else "Use a number.",
        )

    @staticmethod
    def _get_function(name: str, argument_count: int) -> tuple[int, Callable[..., pl.Expr]]:
        if name.lower() == "tag":
            raise InputError('tag() takes one quoted tag, as in tag("hard braking").')
        if not (function := FUNCTIONS.get(name.lower())):
            raise InputError(
                f"There is no function {name}().", f"Use {', '.join(sorted(FUNCTIONS))}."
            )
        if argument_count != function[0]:
            raise InputError(f"{name}() takes {function[0]} argument(s), not {argument_count}.")
        return function


def _format_node(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except RecursionError:
        return type(node).__name__
