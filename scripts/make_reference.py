"""Write docs/python-reference.md from the signatures and docstrings of the public API."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import canfuse

REFERENCE_PATH = Path(__file__).parents[1] / "docs/python-reference.md"
_HEADER = """# Python reference

[Using canfuse from Python](python.md) is the introduction. `scripts/make_reference.py` generates
this page from the source, and `help()` also describes each parameter.
"""
_LINE_WIDTH = 100
_INTERNAL_MEMBERS = {
    *("Drive.__init__", "Drive.catalog", "Drive.find_clip", "Drive.update_manifest"),
    *("Model.__init__", "PathModel.__init__"),
}


def format_reference() -> str:
    sections = [_HEADER]
    for name in sorted(canfuse.__all__, key=lambda name: (name[0].isupper(), name)):
        (node,) = ast.parse(inspect.getsource(getattr(canfuse, name))).body[-1:]
        sections.append(f"## {name}\n")
        sections += _format_class(node) if isinstance(node, ast.ClassDef) else [_format_call(node)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(sections))


def _format_class(node: ast.ClassDef) -> list[str]:
    fields = [item for item in node.body if isinstance(item, ast.AnnAssign)]
    lines = [text for item in fields if not (text := ast.unparse(item)).startswith("_")]
    methods = [
        _format_call(item, f"{node.name}.")
        for item in node.body
        if isinstance(item, ast.FunctionDef)
        and (item.name == "__init__" or (ast.get_docstring(item) and item.name[0] != "_"))
        and f"{node.name}.{item.name}" not in _INTERNAL_MEMBERS
    ]
    field_block = [textwrap.indent("\n".join(lines), "    ") + "\n"] if lines else []
    return [_summarize_docstring(node), *field_block, *methods]


def _format_call(node: ast.FunctionDef, prefix: str = "") -> str:
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    signature = f"{prefix}{node.name}({arguments})".replace(".__init__", "")
    if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        signature = f"{prefix}{node.name}: {ast.unparse(node.returns)}"
    elif node.name != "__init__":
        signature += f" -> {ast.unparse(node.returns)}"
    unbreakable = re.sub(r"(?<!,) ", "\0", signature)
    lines = textwrap.wrap(
        unbreakable,
        _LINE_WIDTH,
        initial_indent=" " * 4,
        subsequent_indent=" " * 8,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ") + "\n\n" + _summarize_docstring(node)


def _summarize_docstring(node: ast.ClassDef | ast.FunctionDef) -> str:
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    results = (text.replace(":", ":**", 1) for text in paragraphs if text.startswith("Returns:"))
    text = " **".join([paragraphs[0], *results])
    return textwrap.fill(" ".join(text.split()), _LINE_WIDTH, break_on_hyphens=False) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(format_reference())
