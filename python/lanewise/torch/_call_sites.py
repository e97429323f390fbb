"""Copies a method, and redirects the copy's calls of RoPE functions to Lanewise.

Rebinding the global that the method calls would change every model of its family. The copy is
compiled from the method's source and shares its globals. It gets Lanewise's functions as closure
variables, which torch.compile can trace.
"""

import ast
import bisect
import dis
import functools
import inspect
import re
from types import CellType, CodeType, FunctionType
from typing import Any

from lanewise.torch._rope_matching import RopeFunction, match_rope
from lanewise.torch._trials import MismatchError

_ROPE_NAME = re.compile(r"apply_\w*(rotary|rope)|^_?rotate_(half|every_two|pairwise)", re.I)


@functools.cache
def list_rope_names(method: Any) -> list[str]:
    """The names in `method` that suggest a RoPE function: globals, attributes, nested functions."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None:
        return []
    nested = [constant.co_name for constant in code.co_consts if isinstance(constant, CodeType)]
    return [name for name in (*code.co_names, *nested) if _ROPE_NAME.search(name)]


def match_rope_calls(method: Any) -> tuple[tuple[str, RopeFunction], ...]:
    """Matches the functions in `list_rope_names(method)`. May raise MismatchError."""
    definition = inspect.unwrap(method)
    matches = []
    for name in list_rope_names(method):
        function = _make_nested_function(definition, name) or definition.__globals__.get(name)
        if "rotate_" in name:
            raise MismatchError(f"its RoPE is inline, with `{name}`")
        if function is None:  # an attribute
            continue
        try:
            matches.append((name, match_rope(function)))
        except MismatchError as error:
            raise MismatchError(f"it calls `{name}`, and {error}") from None
    return tuple(matches)


def _find_code(parent: CodeType, name: str) -> Any:
    codes = [c for c in parent.co_consts if isinstance(c, CodeType) and c.co_name == name]
    return codes[0] if len(codes) == 1 else None


@functools.cache
def _make_nested_function(parent: Any, name: str) -> Any:
    """Its defaults are unknown, so each parameter must be a tensor to rotate or a table."""
    code = _find_code(parent.__code__, name)
    return FunctionType(code, parent.__globals__) if code and not code.co_freevars else None


@functools.cache
def redirect_calls(method: Any, matches: tuple[tuple[str, RopeFunction], ...]) -> Any:
    """The copy of `method`, with copies of its decorators."""
    cells = dict(zip(method.__code__.co_freevars, method.__closure__ or (), strict=True))
    attributes = dict(vars(method))
    if (wrapped := attributes.get("__wrapped__")) is None:
        code, replacements = _compile_redirected(method, dict(matches))
    else:
        code, attributes["__wrapped__"] = method.__code__, redirect_calls(wrapped, matches)
        names = [name for name, cell in cells.items() if cell.cell_contents is wrapped]
        if not names:
            raise MismatchError(f"its {method.__name__} has a decorator that cannot be copied")
        replacements = dict.fromkeys(names, attributes["__wrapped__"])
    cells |= {name: CellType(value) for name, value in replacements.items()}
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = FunctionType(code, method.__globals__, method.__name__, method.__defaults__, closure)
    copy.__kwdefaults__ = method.__kwdefaults__
    vars(copy).update(attributes)
    return copy


def _parse_definition(code: CodeType) -> Any:
    try:
        lines, first_line = inspect.getsourcelines(code)
    except OSError:
        raise MismatchError(f"the source of its {code.co_name} is not available") from None
    is_indented = lines[0][0].isspace()
    tree: Any = ast.parse("if True:\n" * is_indented + "".join(lines))
    ast.increment_lineno(tree, first_line - 1 - is_indented)
    return tree.body[0].body[0] if is_indented else tree.body[0]


def _compile_definition(definition: Any, original: CodeType, free_names: list[str]) -> Any:
    """The code object of `definition`, in which `free_names` are closure variables."""
    owner = f"_.{original.co_qualname}".split(".")[-2].strip("<>")  # which mangles private names
    tree: Any = ast.parse(f"class {owner}:\n def outer({', '.join(free_names)}): pass")
    tree.body[0].body[0].body = [definition]
    module = compile(
        ast.fix_missing_locations(tree), original.co_filename, "exec", dont_inherit=True
    )
    return _find_code(_find_code(_find_code(module, owner), "outer"), original.co_name)


def _summarize_code(code: CodeType) -> Any:
    """Its instructions, except for how calls are encoded, which depends on the file's imports."""
    ignored = "PUSH_NULL", "EXTENDED_ARG", "NOP"
    instructions = [op for op in dis.get_instructions(code) if op.opname not in ignored]
    offsets = [op.offset for op in instructions]
    operations = [
        (
            op.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
            bisect.bisect_left(offsets, op.argval) if op.opcode in dis.hasjrel else op.argval,
        )
        if op.opcode not in dis.hasconst
        else op.arg
        for op in instructions
    ]
    constants = [_summarize_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_varnames, operations, constants


def _compile_redirected(method: Any, matches: dict[str, RopeFunction]) -> tuple[CodeType, Any]:
    original = method.__code__
    definition = _parse_definition(original)
    recompiled = _compile_definition(definition, original, [*original.co_freevars])
    if recompiled is None or _summarize_code(recompiled) != _summarize_code(original):
        raise MismatchError(f"the source of its {original.co_name} differs from the loaded code")

    replacements: dict[str, Any] = {}
    for node in ast.walk(definition):
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Name)
            and node.func.id in matches
        ):
            name, match = node.func.id, matches[node.func.id]
            _check_options(node, match)
            is_nested = _make_nested_function(method, name) is not None
            if not is_nested:
                node.args.insert(0, node.func)
            node.func = ast.copy_location(ast.Name(f"_lanewise_{name}", ast.Load()), node.func)
            replacements[node.func.id] = match.call_local if is_nested else match.call
    if len(replacements) < len(matches):
        raise MismatchError("it does not call its RoPE function directly")
    code = _compile_definition(definition, original, [*original.co_freevars, *replacements])
    return code.replace(co_qualname=original.co_qualname), replacements


def _check_options(call: ast.Call, match: RopeFunction) -> None:
    """Rejects a call site whose literal options have no formula, as it would never run here."""
    arguments: dict[Any, ast.expr] = dict(zip(match.names, call.args, strict=False))
    arguments |= {keyword.arg: keyword.value for keyword in call.keywords}
    for index, name in enumerate(match.defaults):
        node = arguments.get(name)
        if isinstance(node, ast.Constant) and node.value not in [k[index] for k in match.formulas]:
            raise MismatchError(f"it calls its RoPE function with {name}={node.value!r}")
