"""public.txt lists the names, signatures, flags and routes that the manual shows.

`python -m tests.test_public` rewrites it. If that changes or drops a line in a way that can break
a program, docs/changelog.md needs the upgrade step.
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

LISTED = Path(__file__).with_name("public.txt")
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
    return sorted({*names(), *flags("pyflow", app), *routes()})


def test_the_public_names_signatures_flags_and_routes_are_those_listed():
    assert surface() == LISTED.read_text().splitlines()


def test_every_other_module_is_private():
    found = pkgutil.walk_packages(pyflow.__path__, "pyflow.")
    assert [each.name for each in found if "._" not in each.name] == MODULES[1:]


if __name__ == "__main__":
    LISTED.write_text("\n".join(surface()) + "\n")
