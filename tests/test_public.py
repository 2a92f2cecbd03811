"""Whatever has been released keeps working: public.txt may gain lines, and lose or change none.

A signature that gains an optional parameter gets a new line, and the old one stays as a promise.
`python -m tests.test_public` adds the lines that are missing.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import click
from pydantic import BaseModel

import pyflow
from pyflow._cli.app import app
from pyflow._web.app import make_app

PINNED = Path(__file__).with_name("public.txt")
MODULES = ["pyflow", "pyflow.errors", "pyflow.patterns", "pyflow.testing", "pyflow.vendors"]
NOT_CONSTRUCTED = {"FlowFixture", "Outcome", "Session", "Vendor", "Worktree"}


def signature(name, function):
    """Without annotations, whose spelling differs from one Python to the next."""
    parameters = [
        each.replace(annotation=each.empty, default=shown(each.default))
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]
    prefix = "async " * inspect.iscoroutinefunction(function)
    return f"{prefix}{name}{inspect.Signature(parameters)}"


def shown(default):
    plain = default is inspect.Parameter.empty or isinstance(default, str | float | int | None)
    return default if plain else ...


def members(name, cls):
    if issubclass(cls, BaseException):
        yield f"class {name}({', '.join(base.__name__ for base in cls.__bases__)})"
    if issubclass(cls, BaseModel):
        yield from (f"{name}.{field}" for field in cls.model_fields)
    elif "__init__" in vars(cls) and cls.__name__ not in NOT_CONSTRUCTED:
        yield signature(name, cls.__init__).replace("(self, ", "(")
    for attribute, value in vars(cls).items():
        if not attribute.startswith(("_", "model_")):
            if inspect.isfunction(value):
                yield signature(f"{name}.{attribute}", value)
            elif isinstance(value, property):
                yield f"{name}.{attribute}"


def names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, dotted = getattr(module, name), f"{module.__name__}.{name}"
            yield signature(dotted, value) if inspect.isfunction(value) else dotted
            if inspect.isclass(value):
                yield from members(dotted, value)


def flags(name, command):
    arguments = [each.name.upper() for each in command.params if isinstance(each, click.Argument)]
    yield " ".join([name, *arguments])
    for each in command.params:
        if isinstance(each, click.Option) and not each.hidden:
            yield f"{name} {' '.join([*each.opts, *each.secondary_opts])}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for verb in command.list_commands(context):
            yield from flags(f"{name} {verb}", command.get_command(context, verb))


def routes():
    for route in make_app(Path()).routes:
        if route.path.startswith("/api/") and not route.path.startswith("/api/page/"):
            yield f"{min(route.methods)} {route.path}"


def surface():
    return [*names(), *flags("pyflow", app), *routes()]


def extends(now, released):
    """Whether every call that fits the signature `released` means the same to `now`."""
    (name, ours), (old_name, theirs) = (line.partition("(")[::2] for line in (now, released))
    if name != old_name or name.startswith("class ") or not ours or not theirs:
        return False
    (by_place, by_name), (old_by_place, old_by_name) = map(parameters, (ours, theirs))
    added = {*by_place[len(old_by_place) :], *by_name} - set(old_by_name)
    return (
        by_place[: len(old_by_place)] == old_by_place
        and set(old_by_name) <= set(by_name)
        and all("=" in each for each in added)
    )


def parameters(text):
    """Those that can be given by position, and those that go by name alone."""
    words = [word for word in text.removesuffix(")").split(", ") if word]
    star = next((at for at, word in enumerate(words) if word.startswith("*")), len(words))
    return words[:star], [word for word in words[star:] if word != "*"]


def test_the_public_names_signatures_flags_and_routes_are_those_pinned():
    now, pinned = surface(), PINNED.read_text().splitlines()
    assert [line for line in now if line not in pinned] == []
    gone = [line for line in pinned if line not in now]
    assert [line for line in gone if not any(extends(each, line) for each in now)] == []


def test_only_optional_parameters_extend_a_signature():
    assert extends("f(a, b=1, *, c=2, d=3)", "f(a, *, c=2)")
    assert not extends("f(a, b, *, c=2)", "f(a, *, c=2)")
    assert not extends("f(b=1, a=0)", "f(a=0)")
    assert not extends("f(a, *, c=3)", "f(a, *, c=2)")
    assert not extends("g(a)", "f(a)")


def test_every_other_module_is_private():
    found = pkgutil.walk_packages(pyflow.__path__, "pyflow.")
    assert [each.name for each in found if "._" not in each.name] == MODULES[1:]


if __name__ == "__main__":
    lines = dict.fromkeys([*PINNED.read_text().splitlines(), *surface()])
    PINNED.write_text("\n".join(lines) + "\n")
