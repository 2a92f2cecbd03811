"""The ACP SDK's JSON-RPC connection, loaded without the rest of the SDK.

`import acp` spends over a second building models that pyflow does not use. So the package is
entered under another name, which skips its `__init__` and leaves `import acp` as it was for others.
That works only while these modules use relative imports and need no model. `pyproject.toml` bounds
the SDK's version for this reason, and a test fails if a model is loaded.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["Connection", "RequestError"]

if TYPE_CHECKING:
    from acp.connection import Connection
    from acp.exceptions import RequestError
else:
    _package = ModuleType(f"{__name__}_parts")
    _package.__path__ = find_spec("acp").submodule_search_locations
    sys.modules[_package.__name__] = _package
    Connection = import_module(".connection", _package.__name__).Connection
    RequestError = import_module(".exceptions", _package.__name__).RequestError
