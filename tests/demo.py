"""`make demo`: audit a copy of the sample, fix one file, and audit again. Arguments go to `run`."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample")
BUG, FIX = "range(len(prices) + 1)", "range(len(prices))"


def audit(project, heading):
    print(f"\n== {heading}\n", flush=True)
    argv = [sys.executable, "-m", "pyflow", "run", "audit", "--cache", *sys.argv[1:]]
    done = subprocess.run(argv, cwd=project, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def main():
    with tempfile.TemporaryDirectory(prefix="pyflow-demo-") as folder:
        project = Path(folder)
        shutil.copytree(SAMPLE, project / "shop", ignore=shutil.ignore_patterns("__*"))
        (project / "pyflow.toml").touch()
        first = audit(project, "The first night: an audit of three files")
        cart = project / "shop/cart.py"
        cart.write_text(cart.read_text().replace(BUG, FIX))
        second = audit(project, "The second night: shop/cart.py has been fixed")
        print(f"\n{Path(second['artifacts']['audit.md']).read_text()}")
    print(f"{'':16}{'First night':>14}{'Second night':>14}")
    for title, count in (("Paid calls", "live"), ("From the cache", "reused")):
        print(f"{title:16}{first['calls'][count]:>14}{second['calls'][count]:>14}")


if __name__ == "__main__":
    main()
