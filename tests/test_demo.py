import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer


@pytest.mark.slow
def test_the_demo_ends_with_the_two_counts_of_paid_calls():
    def model(request):
        if "bugs" not in request.schema["properties"]:
            return json.dumps({"reason": "It does.", "reviewer_is_right": True})
        bug = {"problem": "It divides by zero.", "line": 4, "severity": "high"}
        return json.dumps({"bugs": [bug] * ("stats.py" in request.prompt)})

    with ModelServer(model) as server:
        (config := Path.home() / ".pyflow/config.toml").parent.mkdir()
        config.write_text(
            f'[vendors.mine]\ntype = "api"\nmodel = "openai:m"\nbase_url = "{server.url}/v1"'
        )
        argv = [sys.executable, Path(__file__).with_name("demo.py"), "--vendor", "mine"]
        done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    paid, cached = (line.split()[-2:] for line in done.stdout.splitlines()[-2:])
    assert (paid, cached, len(server.requests)) == (["5", "1"], ["0", "4"], 6)
