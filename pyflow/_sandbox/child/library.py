"""What a flow may use, and what to tell its author about the rest.

Plain data with no side effect. The compile policy, the run-time guards, the preload and the host's
pickler all ask here, so they agree.
"""

import sys


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _each(names: str, advice: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


STANDARD = _names("""
    __future__ abc annotationlib array ast asyncio base64 binascii bisect calendar cmath codecs
    collections colorsys configparser contextlib contextvars copy csv dataclasses datetime decimal
    difflib email enum errno fnmatch fractions functools graphlib hashlib heapq hmac html http
    inspect io ipaddress itertools json keyword logging math numbers operator os pathlib posixpath
    pprint queue quopri random re reprlib secrets shlex statistics string struct sys textwrap time
    token tokenize tomllib traceback types typing unicodedata urllib uuid warnings weakref xml zlib
    zoneinfo
""")
PACKAGES = _names("annotated_types pydantic pydantic_core pyflow typing_extensions")
IMPORTABLE = STANDARD | PACKAGES

_FILES = "use `await read_text(path)` or `await write_text(path, text)`"
_LISTING = "use `await glob(pattern)`"
_COMMAND = "use `await command([...])`"
_NETWORK = "have `await agent(...)` or `await command([...])` reach the network"
_THREADS = "use `await parallel(...)`, or call the function directly"
_ARGUMENT = "make the value an argument of `main`, and pass it with --arg"
_ASK = "use `await ask(question)`"
_CODE = "write the code in the flow or a sibling module; `ast.literal_eval` parses values"
_LOOP = "pyflow runs the event loop and calls `main`; `await` the coroutine instead"
_RELATIVE = "a flow's paths are relative to the project, so use them as they are"
_SUBFLOW = "use `await subflow(flow, ...)` to run another flow"
_OUTSIDE = "a flow reaches the outside only through pyflow's primitives, such as `command`"

BUILTINS = {
    "open": _FILES,
    "input": _ASK,
    **_each("breakpoint help", "use `print` or `log`"),
    **_each("eval exec compile __import__", _CODE),
}
"""Built-in names that a flow cannot call."""

PATH_METHODS = {
    **_each("open read_text read_bytes write_text write_bytes touch", _FILES),
    **_each("glob rglob iterdir walk exists is_file is_dir is_symlink stat lstat", _LISTING),
    **_each("unlink rmdir rename replace chmod symlink_to hardlink_to copy move", _COMMAND),
    **_each("cwd home resolve absolute expanduser readlink samefile", _RELATIVE),
    "mkdir": "`await write_text(path, text)` makes the folders that it needs",
}
"""The methods of `pathlib.Path` that touch the disk."""

LOOP_METHODS = {
    "run_in_executor": _THREADS,
    **_each("run_until_complete run_forever", _LOOP),
    **_each("subprocess_exec subprocess_shell", _COMMAND),
    **_each("create_connection create_server create_datagram_endpoint getaddrinfo", _NETWORK),
}
"""The methods of an event loop that a flow's does not have."""

# A name stands for all that lies under it.
_REFUSED = {
    **_each("io.open io.open_code io.FileIO codecs.open tokenize.open os.open os.fdopen", _FILES),
    **_each("tempfile fileinput aiofiles shelve dbm sqlite3 logging.FileHandler", _FILES),
    **_each("glob os.listdir os.scandir os.walk os.stat os.access", _LISTING),
    **_each("os.path.exists os.path.lexists os.path.isfile os.path.isdir", _LISTING),
    **_each("os.path.islink os.path.getsize os.path.getmtime os.path.getctime", _LISTING),
    **_each("os.getcwd os.chdir os.path.abspath os.path.realpath os.path.expanduser", _RELATIVE),
    **_each("os.mkdir os.makedirs", PATH_METHODS["mkdir"]),
    **_each("subprocess shutil pty git os.system os.popen os.remove os.unlink os.rename", _COMMAND),
    **_each("asyncio.subprocess asyncio.create_subprocess_exec", _COMMAND),
    **_each("asyncio.create_subprocess_shell", _COMMAND),
    **_each("socket ssl smtplib ftplib requests httpx aiohttp urllib3 websockets", _NETWORK),
    **_each("urllib.request urllib.robotparser http.client http.server http.cookiejar", _NETWORK),
    **_each("asyncio.open_connection asyncio.open_unix_connection", _NETWORK),
    **_each("asyncio.start_server asyncio.start_unix_server logging.handlers", _NETWORK),
    **_each("openai anthropic pydantic_ai", "use `await agent(prompt)`"),
    **_each("threading _thread multiprocessing concurrent os.fork", _THREADS),
    **_each("asyncio.to_thread asyncio.run_coroutine_threadsafe", _THREADS),
    **_each("anyio trio", "use `asyncio` or `await parallel(...)`"),
    **_each("asyncio.run asyncio.Runner asyncio.new_event_loop asyncio.set_event_loop", _LOOP),
    **_each("os.environ os.getenv os.putenv os.path.expandvars dotenv", _ARGUMENT),
    **_each("sys.argv argparse click typer", _ARGUMENT),
    **_each("sys.stdin getpass", _ASK),
    **_each("importlib runpy builtins sys.path sys.modules logging.config", _CODE),
    **_each("pickle marshal yaml", "use `json` or `tomllib`"),
    **_each("pyflow.run pyflow.run_sync pyflow.Limits pyflow.Report", _SUBFLOW),
    **_each("pyflow.testing pyflow.vendors", "it is for the program or test that runs the flow"),
    "pydantic.v1": "import from `pydantic` itself",
    "time.sleep": "use `await asyncio.sleep(seconds)`",
}
# Modules that are mostly about the outside, with the few names that are not.
_ONLY = {
    "os": _names("""
        PathLike altsep curdir devnull error extsep fsdecode fsencode fspath linesep name pardir
        path pathsep sep strerror urandom
    """),
    "sys": _names("""
        byteorder exc_info exception exit float_info getdefaultencoding getrecursionlimit getsizeof
        hexversion implementation int_info intern maxsize maxunicode platform set_int_max_str_digits
        setrecursionlimit stderr stdout version version_info
    """),
}
GUARDED = frozenset(name.rpartition(".")[0] for name in _REFUSED if "." in name)
"""Modules that a flow may import, but not use all of."""


def refusal(dotted: str) -> str | None:
    """Why a flow cannot use a module, or a name in one, and what to do instead; else `None`."""
    parts = dotted.split(".")
    for length in range(1, len(parts) + 1):
        if advice := _REFUSED.get(name := ".".join(parts[:length])):
            return refuse(name, advice)
    top, inner = parts[0], "".join(parts[1:2])
    if top not in IMPORTABLE:
        if top in sys.stdlib_module_names:
            return refuse(top, _OUTSIDE)
        return (
            f"cannot import `{top}`: a flow imports pyflow, pydantic, the pure parts of the "
            f"standard library, and modules in its own folder; run other code with `command`"
        )
    if inner and not inner.endswith("__"):
        outside = top in _ONLY and inner not in _ONLY[top]
        if outside or (top == "pyflow" and inner.startswith("_")):
            return refuse(f"{top}.{inner}", _OUTSIDE)
    return None


def refuse(name: str, advice: str) -> str:
    """The one wording of a refusal."""
    return f"`{name}` is not available in a flow: {advice}"
