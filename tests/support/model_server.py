"""A scripted model on loopback that speaks four providers' APIs, streaming or not.

    def script(request):
        return Fail("429") if request.model == "busy" else Say(request.prompt.upper())

    with ModelServer(script) as server:
        ...  # point a client at server.url (OpenAI clients at server.url + "/v1")
    assert server.requests[0].api == "chat"

The script runs in the server's threads. A plain string stands for `Say`. Every reply reports
1,200 input tokens, 200 of them cached, and 50 output tokens.
"""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_apis import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    CallTool,
    Fail,
    Hang,
    ModelRequest,
    Raw,
    Say,
    api_at,
)

__all__ = [
    "CACHED_TOKENS",
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "CallTool",
    "Fail",
    "Hang",
    "ModelRequest",
    "ModelServer",
    "Raw",
    "Say",
]


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=lambda request: "ok"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[ModelRequest] = []
        self.abandoned: list[ModelRequest] = []
        """Streams that the client hung up on."""
        self.closing = threading.Event()
        self.faults = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
        if self.faults:
            raise self.faults[0]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._send(Raw('{"error": "not scripted"}', status=404))

    def do_HEAD(self):
        self._send(Raw(""))

    def do_POST(self):
        path, body = self.path.partition("?")[0], self._body()
        if path.endswith(("count_tokens", "countTokens")):
            counts = {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS}
            return self._send(Raw(json.dumps(counts)))
        if not (api := api_at(path)):
            return self.do_GET()
        request = api.parse(path, body, {k.lower(): v for k, v in self.headers.items()})
        self.server.requests.append(request)
        try:
            step = self.server.script(request)
        except Exception as error:
            self.server.faults.append(error)
            step = Fail("400", f"the test's script raised {error!r}")
        try:
            self._play(api, request, Say(step) if isinstance(step, str) else step)
        except OSError:
            self.server.abandoned.append(request)

    def _play(self, api, request, step):
        if isinstance(step, Raw):
            return self._send(step)
        if isinstance(step, Fail):
            return self._send(api.error(step))
        wait = self.server.closing.wait
        if not request.stream:
            if not wait(None if isinstance(step, Hang) else step.seconds):
                self._send(Raw(json.dumps(api.whole(request, step))))
            return None
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in api.stream(request, step, self._pieces(step)):
            if self.server.closing.is_set():
                break
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())
        return None

    def _pieces(self, step):
        """The step's text, at the pace that it asks for."""
        wait = self.server.closing.wait
        if isinstance(step, Hang):
            yield step.text
            # Empty pieces let the server see that the client has gone.
            while not wait(0.2):
                yield ""
        elif step.text:
            size = -(-len(step.text) // (10 if step.seconds else 2))
            starts = range(0, len(step.text), size)
            for start in starts:
                wait(step.seconds / len(starts))
                yield step.text[start : start + size]

    def _body(self):
        if "content-length" in self.headers:
            data = self.rfile.read(int(self.headers["content-length"]))
        else:
            data = b""
            while size := int(self.rfile.readline().strip() or b"0", 16):
                data += self.rfile.read(size + 2)[:size]
        if self.headers.get("content-encoding") == "gzip":
            data = gzip.decompress(data)
        return json.loads(data or b"{}")

    def _send(self, raw):
        data = raw.body.encode()
        self.send_response(raw.status)
        headers = {"content-type": "application/json", "content-length": len(data), **raw.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
