"""Whether a script can be started bare: with no arguments, no launcher and nobody at the keyboard."""

import ast
import re

from kernelwatch.adoption.survey.modules import Function, Module, dotted, required_parameters

_ARGUMENTS = "it needs arguments"
_OPTIONAL_COUNTS = ("?", "*", "...", "argparse.REMAINDER", "argparse.OPTIONAL", "argparse.ZERO_OR_MORE", -1)


def obstacle(node: ast.AST, module: Module) -> str:
    """Why this piece of code fails in a bare run, or nothing."""
    match node:
        case ast.Subscript(slice=ast.Constant(value=int(index))) if module.full_name(node.value) == "sys.argv":
            is_checked = re.search(r"len\((sys\.)?argv\)|IndexError", module.text)
            return _ARGUMENTS if index > 0 and not is_checked else ""
        case ast.If(test=ast.Compare(left=ast.Call(args=[counted]), ops=[ast.Lt() | ast.NotEq() | ast.LtE()])):
            is_usage = re.search(r"exit\(|raise |return", ast.unparse(node.body[-1]))
            return _ARGUMENTS if module.full_name(counted) == "sys.argv" and is_usage else ""
        case ast.Subscript(slice=ast.Constant(value=str(name)), ctx=ast.Load()):
            # A script that names the variable again sets it or tests for it.
            is_bare = (
                module.full_name(node.value) == "os.environ"
                and len(re.findall(f"[\"']{re.escape(name)}[\"']", module.text)) == 1
            )
            return f"it needs the variable {name}" if is_bare and name not in ("HOME", "PATH", "USER") else ""
        case ast.Call():
            return _call_obstacle(node, module)
    return ""


def switches_of(module: Module) -> dict[str, str]:
    """The options that are off unless given, by the attribute that argparse stores each under."""
    found = {}
    for node in module.nodes if "add_argument" in module.text else ():
        if isinstance(node, ast.Call) and dotted(node.func)[-1:] == ("add_argument",):
            keywords = _keywords(node, module)
            flag = next((name for name in _names(node) if name.startswith("--")), "")
            if flag and not keywords.get("default") and keywords.get("action") != "store_false":
                found[str(keywords.get("dest") or flag[2:].replace("-", "_"))] = flag
    return found


def switch_in(test: ast.expr, switches: dict[str, str]) -> str:
    """The option without which the condition is false, or nothing."""
    match test:
        case ast.Attribute(attr=name):
            return switches.get(name, "")
        case ast.Compare(left=left, ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return switch_in(left, switches)
        case ast.Compare(left=ast.Constant(value=str(flag)), ops=[ast.In()], comparators=[where]):
            return flag if "argv" in ast.unparse(where) else ""
        case ast.BoolOp(op=operator, values=values):
            needed = [switch_in(value, switches) for value in values]
            return max(needed) if isinstance(operator, ast.And) or all(needed) else ""
    return ""


def _call_obstacle(call: ast.Call, module: Module) -> str:
    name = module.full_name(call.func)
    method = call.func.attr if isinstance(call.func, ast.Attribute) else name.rpartition(".")[2]
    if name == "input":
        return "it reads standard input"
    if method == "init_process_group" or name in ("torch.multiprocessing.spawn", "deepspeed.init_distributed"):
        return "it runs on several processes"
    if method in ("add_subparsers", "mark_flag_as_required", "mark_flags_as_required"):
        return _ARGUMENTS
    if method in ("add_argument", "add_mutually_exclusive_group") or name in ("click.argument", "click.option"):
        keywords = _keywords(call, module)
        is_positional = any(not one.startswith("-") for one in _names(call)[:1])
        # Unlike argparse, click lets a default satisfy a required option.
        if name.startswith("click.") and (keywords.get("default") is not None or keywords.get("required") is False):
            return ""
        is_optional = keywords.get("nargs") in _OPTIONAL_COUNTS
        return _ARGUMENTS if keywords.get("required") or (is_positional and not is_optional) else ""
    if name in ("fire.Fire", "typer.run", "tyro.cli"):
        targets = module.definitions.get(".".join(dotted(call.args[0])), []) if call.args else []
        return "" if any(isinstance(one, Function) and not required_parameters(one) for one in targets) else _ARGUMENTS
    return ""


def _names(call: ast.Call) -> list[str]:
    return [one.value for one in call.args if isinstance(one, ast.Constant) and isinstance(one.value, str)]


def _keywords(call: ast.Call, module: Module) -> dict[str | None, object]:
    """Constants as they are, and anything else as its name or its text."""
    return {
        one.arg: one.value.value
        if isinstance(one.value, ast.Constant)
        else module.full_name(one.value) or _literal(one.value)
        for one in call.keywords
    }


def _literal(node: ast.expr) -> object:
    text = ast.unparse(node)
    return -1 if text == "-1" else text
