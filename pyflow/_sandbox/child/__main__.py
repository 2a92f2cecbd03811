"""The first code that a child runs: `python -S -P __main__.py FD[,FD] NAME=FOLDER...`.

With two descriptors it serves one run over them; with one it is the fork server. The interpreter
starts with the standard library alone on its path. Each `NAME=FOLDER` says where the host found one
package, so that nothing beside that package, a project least of all, can be imported from there.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _HostPackages:
    def __init__(self, folders: dict[str, str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        folder = self.folders.get(name)
        return PathFinder.find_spec(name, [folder]) if folder else None


def main() -> None:
    descriptors = [int(number) for number in sys.argv[1].split(",")]
    sys.meta_path.append(_HostPackages(dict(pair.split("=", 1) for pair in sys.argv[2:])))
    del sys.argv[1:]

    # A hash must not change under a table that already holds it, so this comes before the rest.
    from pyflow._sandbox.child import slots

    slots.fix_hash_of_none()

    from pyflow._sandbox.child import determinism, identity, lifeline, preload

    lifeline.hold()
    determinism.install()
    preload.preload(everything=len(descriptors) == 1)
    identity.install()
    os.environ.clear()

    from pyflow._sandbox.child import confinement, forkserver, loader
    from pyflow._sandbox.flow import runtime

    preload.seal()
    if len(descriptors) == 1:
        descriptors = forkserver.fork_on_request(*descriptors)
    read_fd, write_fd = descriptors
    runtime.serve(read_fd, write_fd, confine=confinement.confine, load=loader.load)


if __name__ == "__main__":
    main()
