"""Documents such as a model writes for `feature`, and an agent that answers with them."""

import json

from tests.support import scripted_agent

SPEC = """\
# Spec: export the table as CSV

## Problem
People copy the orders out of `report/table.py` by hand, and names such as “Zoë, Ltd.” break.

## Requirements
1. `report export` prints one row for each order, after a header.
2. A field with a comma is quoted. `<b>` & other markup stay as they are.

| Input | Output |
|---|---|
| no orders | the header alone |

---

## Out of scope
Excel, and https://example.invalid/a/very/long/address/that/has/no/place/at/which/a/line/could/break

## Acceptance
```sh
## This comment is no heading
report export | wc -l
```
"""
PLAN = """\
# Plan: export the table as CSV

## Approach
Use the `csv` module in place of the join:

```diff
diff --git a/report/table.py b/report/table.py
--- a/report/table.py
+++ b/report/table.py
@@ -1,2 +1,2 @@
 def export(rows, out):
-    out.write(",".join(rows))
+    csv.writer(out).writerows(rows)
```

## Steps
1. Apply the patch above.
2. **Delete `data/orders.db`**, which the old format needs.

## Tests
`pytest tests/test_export.py`
"""
SUMMARY = """\
# Changes: export the table as CSV

## Summary
`report export` prints CSV.

## Changes
diff --git a/report/cli.py b/report/cli.py
--- a/report/cli.py
+++ b/report/cli.py
@@ -1 +1 @@
-COMMANDS = [show]
+COMMANDS = [show, export]

## Verification
Tests: 3 FAILED
"""
WRITTEN = {"spec": SPEC, "plan": PLAN, "change-summary": SUMMARY}
ADDED = "Keep the database."


def script(project):
    says = {f"step is the {name}": _says(text) for name, text in WRITTEN.items()}
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml(script=says))


def _says(document):
    """A directive ends at a bracket, so those of the document go as JSON's escapes."""
    answer = json.dumps({"document": document})
    return "@say(" + answer.replace("(", r"\u0028").replace(")", r"\u0029") + ")"
