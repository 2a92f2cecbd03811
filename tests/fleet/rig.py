"""A real Temporal server on loopback, and `pyflow worker` processes, each in a clone of its own."""

import json
import socket
import subprocess
import uuid
from itertools import starmap
from pathlib import Path

from tests.support import scripted_agent
from tests.support.project import PYFLOW, wait_until

TEMPORAL = Path(__file__).parents[2] / ".tools/temporal/bin/temporal"


class Server:
    """`temporal server start-dev`, with a database that outlives it. `config` is dynamic config."""

    def __init__(self, folder, config=None):
        assert TEMPORAL.exists(), "there is no Temporal server: run .ci/install-temporal"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.folder, self.config = folder, config or {}
        self.env = {"HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        folder.mkdir(exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        argv = [TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        argv += ["--port", str(self.port), "--db-filename", self.folder / "temporal.db"]
        argv += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
        for key, value in self.config.items():
            argv += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
        log = self.folder / "log"
        with log.open("w") as file:
            self.process = subprocess.Popen(argv, env=self.env, stdout=file, stderr=file)
        try:
            wait_until(lambda: "Server:" in log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, log.read_text()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def activity(self, verb, id):
        """Temporal's own command for the activity `id`."""
        argv = [TEMPORAL, "activity", verb, "--activity-id", id, "--address", self.address]
        done = subprocess.run([*argv, "-o", "json"], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Worker:
    """Its agent knows `name` as $WORKER, and logs to `state`."""

    def __init__(self, fleet, name):
        self.fleet, self.name = fleet, name
        folder = fleet.project.root.parent / name
        self.clone, self.home, self.state = (folder / each for each in ("clöne", "home", "bot"))
        self._log = folder / "log"
        self.process = None
        fleet.project.git("clone", "-q", ".", str(self.clone))

    def git(self, *args):
        return self.fleet.project.git("-C", str(self.clone), *args)

    def start(self, slots=4, table=None, **agent):
        """Its vendor is `table`, by default the scripted agent with the options `agent`."""
        table = table or scripted_agent.table(self.state, env={"WORKER": self.name}, **agent)
        (self.clone / "pyflow.toml").write_text(self.fleet.config(table))
        with self._log.open("w") as file:
            self.process = subprocess.Popen(
                ["env", f"PYFLOW_HOME={self.home}", *PYFLOW, "worker", "fleet", f"--slots={slots}"],
                cwd=self.clone,
                stdout=file,
                stderr=file,
            )
        return self

    def ready(self):
        wait_until(lambda: " serves " in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return self._log.read_text() if self.process else ""

    @property
    def prompts(self):
        return scripted_agent.prompts(self.state)


class Fleet:
    """A queue of its own for `project`, which this commits. Its vendors are `fleet` and `bot`."""

    def __init__(self, project, server, **settings):
        self.project, self.server, self.workers = project, server, []
        self.settings = {"type": "temporal", "address": server.address, "vendor": "bot"}
        self.settings |= {"queue": uuid.uuid4().hex, **settings}
        self.configure()
        project.commit()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def config(self, bot=None):
        tables = {"fleet": self.settings, "bot": bot or scripted_agent.table()}
        return 'vendor = "fleet"\n' + "".join(starmap(scripted_agent.as_toml, tables.items()))

    def configure(self, **settings):
        self.settings |= settings
        (self.project.root / "pyflow.toml").write_text(self.config())

    def clone(self):
        """A worker that is yet to be started."""
        self.workers.append(Worker(self, f"worker {len(self.workers) + 1}"))
        return self.workers[-1]

    def hire(self, count=1, **options):
        started = [self.clone().start(**options) for _ in range(count)]
        return [worker.ready() for worker in started]

    @property
    def prompts(self):
        """What has reached any agent."""
        return sorted(prompt for worker in self.workers for prompt in worker.prompts)

    def holder_of(self, word):
        """The worker whose agent has been given a prompt with `word` in it."""
        [holder] = (each for each in self.workers if word in "".join(each.prompts))
        return holder

    async def run(self, source=None, **options):
        """Run the flow in this process. Every call after the first is a resume."""
        return await self.project.run(source, vendor="fleet", **options)

    def spawn(self, source=None):
        """The same, as a command."""
        if source is not None:
            self.project.flow(source)
        run_dir = self.project.run_dir
        return self.project.spawn("run", "flow.py", "--vendor", "fleet", "--run-dir", run_dir)

    def rows(self):
        """The journal so far."""
        journal = self.project.run_dir / "journal.jsonl"
        return journal.read_text() if journal.exists() else ""

    def calls(self):
        records = self.project.cli("show", self.project.run_dir, "--json").json["records"]
        return [record for record in records if record["kind"] == "agent"]
