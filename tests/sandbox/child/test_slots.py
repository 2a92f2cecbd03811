"""What `slots` assumes of CPython. Each test has an interpreter of its own to change."""

import subprocess
import sys

from pyflow._sandbox.child import slots


def printed(code):
    program = f"import runpy; globals().update(runpy.run_path({slots.__file__!r}))\n{code}"
    done = subprocess.run([sys.executable, "-IS", "-c", program], capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


def test_a_built_in_type_takes_a_new_hash_and_keeps_its_other_slots():
    code = """
def function(): return "called"
replace(type(function), "__hash__", lambda self: 7)
before = hash(function)
hash_by_method(type(function))
print(before == 7, hash(function), function(), repr(function)[:9])
"""
    assert printed(code) == "False 7 called <function"


def test_another_layout_is_refused_before_anything_is_written():
    code = """
hash_by_method.__globals__["_HASH_OFFSET"] += 8
try: hash_by_method(type(lambda: 0))
except RuntimeError as error: print((lambda: error)())
"""
    assert printed(code).startswith("this Python lays out its types")
