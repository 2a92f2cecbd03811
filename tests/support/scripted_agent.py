"""A small ACP agent, run as a real process, that does what its prompt says.

    pyflow.toml:  toml("bot", state=tmp_path / "bot")      or, as a dict:  table(state=...)
    a prompt:     "Review this. @sleep(0.2) @say(looks fine)"
    afterwards:   prompts(tmp_path / "bot")                what reached the agent

Directives run in order. With no `@say`, the answer is "ok". An argument may hold one level of
parentheses. `script={"regex": "directives"}` serves prompts that have none of their own: the first
regex found in the prompt wins, and a list of directives is used up one for each match.

    @say(TEXT)  @think(TEXT)   @echo()  the prompt   @recall()  the session's prompts, as JSON
    @env(NAME)  @setting(model|effort|mode|cwd|mcp)  @pid()     @big(BYTES)
    @sleep(S)   in silence     @chatter(S)  with signs of life  @await(PATH)  until it exists
    @hang()     until cancelled            @deaf()   for ever, even if cancelled
    @crash(CODE)  @junk(TEXT)  @flood(BYTES)  on stderr         @spawn(PIDFILE)  a child
    @edit(PATH)  @shell(COMMAND)  @read(PATH)  asking first     @sneak(PATH)  an edit, unasked
    @run(COMMAND)  as `@shell`, but it tells the command line, so a read call can be allowed it
    @quit()     end the turn with no text if a tool was refused
    @usage(INPUT,OUTPUT[,CACHED])  @cost(USD)  @fail(MESSAGE)  @stop(REASON)
    @update(JSON)  any session update      @request(METHOD)  any request; says the reply
    @forget()   drop the session from memory

`state` is a folder for the log and for sessions, which then outlive the process. `quirks` are
"no-resume", "no-load", "no-close", "no-options", "mute" (never shakes hands), "signed-out",
"version-2" and "warns" (a notice as each session opens).
"""

import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

DIRECTIVE = re.compile(r"@([a-z]+)\(((?:[^()]|\([^()]*\))*)\)")
OPTIONS = {
    "model": ("model", ["small", "large"]),
    "effort": ("thought_level", ["medium", "low", "high"]),
    "mode": ("mode", ["default", "bold"]),
}


def table(state=None, *, script=None, quirks=(), **more):
    """A `[vendors.NAME]` table for this agent."""
    setup = {"state": state and str(state), "script": script or {}, "quirks": list(quirks)}
    return {"type": "acp", "command": [sys.executable, "-IS", __file__, json.dumps(setup)], **more}


def toml(name="bot", state=None, **options):
    """The same table as TOML."""
    return as_toml(name, table(state, **options))


def as_toml(name, table):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {value(v)}" for k, v in item.items()) + "}"
        return json.dumps(item, ensure_ascii=False)

    return f"[vendors.{name}]\n" + "".join(f"{k} = {value(v)}\n" for k, v in table.items())


def update(kind, **fields):
    """The directive that sends a session update."""
    return f"@update({json.dumps({'sessionUpdate': kind, **fields})})"


def chunk(text, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def log(state, method=None):
    """The messages that reached the agent: each has `method`, `pid` and its parameters."""
    path = Path(state) / "log.jsonl"
    rows = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [row for row in rows if method in (None, row["method"])]


def prompts(state):
    return [_prompt_text(row) for row in log(state, "session/prompt")]


def _prompt_text(params):
    return "".join(block.get("text", "") for block in params["prompt"])


class Refusal(Exception):
    """A JSON-RPC error: its code and message."""


class Stop(Exception):
    """The end of a turn, with its reason."""


class Agent:
    def __init__(self, state, script, quirks):
        self.state, self.script, self.quirks = state and Path(state), script, quirks
        self.sessions, self.turns, self.replies = {}, {}, {}
        self.lock = threading.Lock()
        if self.state:
            self.state.mkdir(parents=True, exist_ok=True)

    def write(self, line):
        with self.lock:
            sys.stdout.write(line + "\n")
            sys.stdout.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}))

    def ask(self, method, **params):
        id = uuid.uuid4().hex
        reply = self.replies[id] = queue.Queue()
        self.send(id=id, method=method, params=params)
        return reply.get()

    def serve(self):
        for line in sys.stdin:
            message = json.loads(line)
            if "method" not in message:
                self.replies.pop(message["id"]).put(message)
                continue
            method, params = message["method"], message.get("params") or {}
            if self.state:
                with (self.state / "log.jsonl").open("ab", buffering=0) as file:
                    row = {"method": method, "pid": os.getpid(), **params}
                    file.write(json.dumps(row).encode() + b"\n")
            if method == "session/prompt":
                self.turns[params["sessionId"]] = Turn(self, params)
            if method == "session/cancel" and params["sessionId"] in self.turns:
                self.turns[params["sessionId"]].cancelled.set()
            if "id" in message and "mute" not in self.quirks:
                job = (message["id"], method, params)
                threading.Thread(target=self.answer, args=job, daemon=True).start()

    def answer(self, id, method, params):
        try:
            self.send(id=id, result=self.result(method, params))
        except Refusal as refusal:
            self.send(id=id, error=dict(zip(("code", "message"), refusal.args, strict=True)))

    def result(self, method, params):
        id = params.get("sessionId") or uuid.uuid4().hex
        match method:
            case "initialize":
                offers = {name: {} for name in ("resume", "close") if self.can(name)}
                can = {"loadSession": self.can("load"), "sessionCapabilities": offers}
                return {
                    "protocolVersion": 2 if "version-2" in self.quirks else 1,
                    "agentCapabilities": can,
                    "authMethods": [{"id": "cli", "name": "CLI", "description": "Run bot login"}],
                }
            case "session/new" if "signed-out" in self.quirks:
                raise Refusal(-32000, "Authentication required")
            case "session/new":
                if "warns" in self.quirks:
                    notice = {"severity": "warning", "title": "No MCP server"}
                    Turn(self, {"sessionId": id, "prompt": []}).update("notice", **notice)
                return {"sessionId": id, **self.open(id, params, [])}
            case "session/load" | "session/resume":
                if not (self.state and (self.state / id).exists()):
                    raise Refusal(-32002, "Session not found")
                said = json.loads((self.state / id).read_text())
                if method == "session/load":
                    Turn(self, {"sessionId": id, "prompt": []}).say("an old answer")
                return self.open(id, params, said)
            case _ if id not in self.sessions:
                raise Refusal(-32002, "Session not found")
            case "session/set_config_option":
                if params["value"] not in OPTIONS[params["configId"]][1]:
                    raise Refusal(-32602, f"Invalid value: {params['value']}")
                self.sessions[id][params["configId"]] = params["value"]
                return self.options(id)
            case "session/close":
                del self.sessions[id]
                self.turns.pop(id, None)
                return {}
            case "session/prompt":
                return self.turns[id].run()
        raise Refusal(-32601, "Method not found")

    def can(self, feature):
        return f"no-{feature}" not in self.quirks

    def open(self, id, params, said):
        self.sessions[id] = {name: values[0] for name, (_, values) in OPTIONS.items()}
        self.sessions[id] |= {"cwd": params["cwd"], "mcp": json.dumps(params["mcpServers"])}
        self.sessions[id] |= {"said": said, "cost": 0}
        return self.options(id)

    def options(self, id):
        options = [
            {"id": name, "name": name, "category": category, "type": "select"}
            | {"currentValue": self.sessions[id][name]}
            | {"options": [{"value": value, "name": value} for value in values]}
            for name, (category, values) in OPTIONS.items()
        ]
        return {"configOptions": options} if self.can("options") else {}

    def directives(self, prompt):
        if found := DIRECTIVE.findall(prompt):
            return found
        for pattern, steps in self.script.items():
            if re.search(pattern, prompt):
                if isinstance(steps, list):
                    steps = steps.pop(0) if len(steps) > 1 else steps[0]
                return DIRECTIVE.findall(steps)
        return []


class Turn:
    def __init__(self, agent, params):
        self.agent, self.id, self.prompt = agent, params["sessionId"], _prompt_text(params)
        self.session = agent.sessions.get(self.id)
        self.cancelled = threading.Event()
        self.spoke = self.refused = False
        self.reply = {"stopReason": "end_turn"}

    def run(self):
        self.session["said"].append(self.prompt)
        if self.agent.state:
            (self.agent.state / self.id).write_text(json.dumps(self.session["said"]))
        try:
            for name, argument in self.agent.directives(self.prompt):
                self.do(name, argument)
            if not self.spoke:
                self.say("ok")
        except Stop as stop:
            self.reply["stopReason"] = stop.args[0]
        return self.reply

    def update(self, kind, /, **fields):
        params = {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}}
        self.agent.send(method="session/update", params=params)

    def say(self, text):
        self.spoke = True
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def pause(self, seconds):
        if self.cancelled.wait(seconds):
            raise Stop("cancelled")

    def tool(self, kind, subject, act, *, ask=True, **more):
        call = {"toolCallId": uuid.uuid4().hex, "kind": kind, "title": f"{kind} {subject}"}
        call |= more
        path = Path(self.session["cwd"], subject)
        if kind != "execute":
            call["locations"] = [{"path": str(path)}]
        self.update("tool_call", status="pending", **call)
        if ask:
            kinds = ("allow_always", "allow_once", "reject_once")
            options = [{"optionId": f"{each}!", "name": each, "kind": each} for each in kinds]
            reply = self.agent.ask(
                "session/request_permission",
                sessionId=self.id,
                toolCall={"toolCallId": call["toolCallId"]},
                options=options,
            )
            if not reply["result"]["outcome"].get("optionId", "").startswith("allow"):
                self.refused = True
                return self.update(
                    "tool_call_update", toolCallId=call["toolCallId"], status="failed"
                )
        act(path)
        return self.update("tool_call_update", toolCallId=call["toolCallId"], status="completed")

    def do(self, name, argument):
        match name:
            case "say":
                self.say(argument)
            case "think":
                self.update("agent_thought_chunk", content={"type": "text", "text": argument})
            case "echo":
                self.say(self.prompt)
            case "recall":
                self.say(json.dumps(self.session["said"]))
            case "env":
                self.say(os.environ.get(argument, ""))
            case "setting":
                self.say(self.session[argument])
            case "pid":
                self.say(str(os.getpid()))
            case "big":
                self.say("x" * int(argument))
            case "sleep":
                self.pause(float(argument))
            case "chatter":
                for _ in range(round(float(argument) / 0.05)):
                    self.do("think", "hm")
                    self.pause(0.05)
            case "await":
                while not Path(self.session["cwd"], argument).exists():
                    self.pause(0.02)
            case "hang":
                self.pause(None)
            case "deaf":
                time.sleep(3600)
            case "crash":
                print("scripted crash", file=sys.stderr, flush=True)
                os._exit(int(argument or 1))
            case "junk":
                self.agent.write(argument or "<<< not JSON >>>")
            case "flood":
                print("!" * int(argument), file=sys.stderr, flush=True)
            case "spawn":
                child = subprocess.Popen(["sleep", "3600"], start_new_session=True)
                with Path(self.session["cwd"], argument).open("a") as file:
                    print(child.pid, file=file)
            case "edit" | "sneak":
                self.tool(
                    "edit", argument, lambda to: to.write_text("edited\n"), ask=name == "edit"
                )
            case "read":
                self.tool("read", argument, Path.read_bytes)
            case "shell" | "run":
                run = {"shell": True, "cwd": self.session["cwd"], "capture_output": True}
                told = {"rawInput": {"command": argument}} if name == "run" else {}
                run["input"] = b""
                self.tool("execute", argument, lambda _: subprocess.run(argument, **run), **told)
            case "quit" if self.refused:
                raise Stop("end_turn")
            case "usage":
                fresh, output, cached = [*map(int, argument.split(",")), 0][:3]
                usage = {"inputTokens": fresh, "outputTokens": output, "cachedReadTokens": cached}
                self.reply["usage"] = usage | {"totalTokens": fresh + output + cached}
            case "cost":
                self.session["cost"] += float(argument)
                cost = {"amount": self.session["cost"], "currency": "USD"}
                self.update("usage_update", used=1, size=1000, cost=cost)
            case "fail":
                raise Refusal(-32603, argument)
            case "stop":
                raise Stop(argument)
            case "update":
                fields = json.loads(argument)
                self.update(fields.pop("sessionUpdate"), **fields)
            case "forget":
                del self.agent.sessions[self.id]
            case "request":
                self.say(json.dumps(self.agent.ask(argument, sessionId=self.id)))


if __name__ == "__main__":
    Agent(**json.loads(sys.argv[1])).serve()
    os._exit(0)
