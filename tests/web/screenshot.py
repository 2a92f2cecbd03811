"""Takes docs/ui.png: the shipped audit, resumed on a scripted agent after a file has changed.

python -m tests.web.screenshot
"""

import json
import os
import tempfile
from pathlib import Path

from tests.support.project import Project, finished
from tests.web.support import Served, chromium, use_scripted_agent

PICTURE = Path(__file__).parents[2] / "docs" / "ui.png"
SAMPLES = Path(__file__).parents[1] / "sample"
# For each file: the seconds that its review takes, and the line and problem that it finds.
REVIEWS = {
    "cart": (5.1, 5, "The loop runs one past the end of prices, so every call raises IndexError."),
    "checkout": (3.2, None, None),
    "orders": (6.4, None, None),
    "shipping": (2.6, None, None),
    "stats": (4.3, 4, "An empty list divides by zero, though the docstring promises 0."),
    "users": (5.6, 3, "The name goes into the SQL unescaped, so a visitor can inject a query."),
}
CALLERS = 'src/checkout.py:18:  user = find_user(db, form["name"])'


def turn(seconds, answer, *steps):
    fresh, output, cached = (round(seconds * rate) for rate in (500, 110, 1800))
    spent = f"@usage({fresh},{output},{cached}) @cost({seconds * 0.009:.4f})"
    return f"{' '.join(steps)} @sleep({seconds}) {spent} @say({json.dumps(answer)})"


def step(kind, title, seconds, output):
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    began = {"sessionUpdate": "tool_call", "toolCallId": title, "kind": kind, "title": title}
    ended = began | {"sessionUpdate": "tool_call_update", "status": "completed", "content": content}
    return f"@update({json.dumps(began)}) @sleep({seconds}) @update({json.dumps(ended)})"


def script(*, resumed):
    vote = {"reason": "The code does just what the claim says.", "reviewer_is_right": True}
    looks = [
        step("read", "Read src/users.py", 0.1, "import db"),
        step("search", "Search for find_user", 0.3, CALLERS),
        step("read", "Read src/checkout.py", 0.1, "import db"),
    ]
    votes = [turn(3.9, vote, *looks), turn(3.1, vote)]
    reading = '@update({"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Read db.py"})'
    refusal = f"{turn(2.2, None)} @stop(refusal)"
    steps = {
        "claims a bug on line 3": [votes[0], f"{reading} @hang()"] if resumed else votes,
        "claims a bug on line 4": refusal if resumed else [votes[1], refusal],
        "claims a bug": votes,
    }
    for name, (seconds, line, problem) in REVIEWS.items():
        bugs = [{"problem": problem, "line": line, "severity": "high"}] if line else []
        steps[f"Here is src/{name}.py"] = turn(seconds, {"bugs": bugs})
    return steps


def start_audit(project):
    """Run the audit once, change two files, and resume it. Gives the run's id and its process."""
    for name in REVIEWS:
        sample = SAMPLES / f"{name}.py"
        project.write(f"src/{name}.py", sample.read_text() if sample.exists() else "import db\n")
    use_scripted_agent(project, "scripted", script=script(resumed=False))
    run_id = project.cli("run", "audit", "--arg", "path=src", "--max-cost", 2).json["run_id"]
    project.write("src/users.py", project.read("src/users.py").replace("fetchone", "fetchall"))
    project.write("src/shipping.py", "import db, rates\n")
    use_scripted_agent(project, "scripted", script=script(resumed=True))
    return run_id, project.spawn("resume", run_id)


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        os.environ["PYFLOW_HOME"] = folder
        project = Project(Path(folder, "shop"))
        run_id, resumed = start_audit(project)
        try:
            with Served(project) as served:
                size = {"width": 1460, "height": 990}
                page = browser.new_page(viewport=size, device_scale_factor=1.2)
                page.goto(f"{served.link}#/runs/{run_id}")
                page.locator(".call.is-ok", has_text="check src/users.py").click()
                page.locator(".tool summary", has_text="Search").click()
                page.evaluate("scrollTo(0, 0)")
                page.wait_for_timeout(1500)
                page.screenshot(path=PICTURE, animations="disabled")
        finally:
            resumed.terminate()
            finished(resumed)


if __name__ == "__main__":
    main()
