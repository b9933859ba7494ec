"""A mypy plugin that drops the overloads of `ndarray.__getitem__` for one number of dimensions.

numpy declares about 60 of them, and mypy tries each one again for every overload of an enclosing
call. That took most of its run time. The overloads for any shape, which canfuse uses, remain.
"""

import re
from collections.abc import Callable

from mypy.nodes import Decorator, OverloadedFuncDef, OverloadPart
from mypy.plugin import ClassDefContext, Plugin
from mypy.types import CallableType


class NumpyIndexingPlugin(Plugin):
    def get_customize_class_mro_hook(
        self, fullname: str
    ) -> Callable[[ClassDefContext], None] | None:
        return _drop_overloads if fullname == "numpy.ndarray" else None


def _drop_overloads(context: ClassDefContext) -> None:
    for method in context.cls.defs.body:
        if isinstance(method, OverloadedFuncDef) and method.name == "__getitem__":
            method.items = [item for item in method.items if not _has_fixed_dimensions(item)]
            method.unanalyzed_items = method.items.copy()


def _has_fixed_dimensions(item: OverloadPart) -> bool:
    signature = item.func.type if isinstance(item, Decorator) else None
    if not isinstance(signature, CallableType):
        return False
    return bool(re.search(r"\b_[0-9]D\b", f"{signature.arg_types[0]} {item.func.type_args}"))


def plugin(_version: str) -> type[Plugin]:
    return NumpyIndexingPlugin
