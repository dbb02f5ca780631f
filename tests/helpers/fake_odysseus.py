"""A fake of the session API of odysseus v1.0.1, with injectable faults."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

TOKEN = "ody_secret_token"
ANSWER = "Hello\u2028wörld <b>"

# A subset of the wording that makes odysseus start its agent, and of the wording that prevents it.
_ACTION_PATTERN = re.compile(r"\bemail\s+\w|\bremind me\b|\bssh \w", re.IGNORECASE)
_QUESTION_PATTERN = re.compile(r"\s*(what about|tell me how)\b", re.IGNORECASE)
_NO_TOOLS_PATTERN = re.compile(r"\bdo not use (any )?tools\b", re.IGNORECASE)
MAX_MESSAGE_LENGTH = 50_000


def encode_event(document):
    return f"data: {json.dumps(document, ensure_ascii=False)}\n\n"


class FakeOdysseus:
    def __init__(self):
        self.endpoints = [
            {"endpoint_id": "e0", "models": [], "category": "local", "offline": True},
            {"endpoint_id": "e1", "models": ["m1", "deepseek-r1"], "category": "local"},
            {
                "endpoint_id": "e2",
                "models": ["m2"],
                "models_extra": ["claude-haiku-4-5"],
                "category": "api",
            },
        ]
        self.url = None
        self.sessions = {}
        self.stopped_session_ids = []
        self.metrics = {"input_tokens": 90, "output_tokens": 7}
        self.answered_by = None
        self.error_event = None  # sent in the stream, with HTTP 200
        self.error_response = None  # the (status, body) for a chat request
        self.answer = ANSWER
        self.truncates_stream = False  # the stream ends early, but the run completes
        self.truncates_after_metrics = False
        self.is_stopped_by_owner = False  # the stream ends early, and the history has a part
        self.tool_name = None  # a tool that runs whatever the message says
        self.defers_answer = False  # the history has the answer only after `complete_runs`

    @property
    def config_table(self):
        return f'[dollars.odysseus]\nbase_url = "{self.url}"\n'

    def complete_runs(self):
        for session in self.sessions.values():
            session["history"] += session.pop("pending", [])

    def handle_request(self, method, path, form):
        if (method, path) == ("GET", "/api/models"):
            return 200, {"hosts": [], "items": self.endpoints}
        if (method, path) == ("POST", "/api/session"):
            return self._create_session(form)
        session = self.sessions.get(form.get("session") or path.rpartition("/")[2])
        if session is None:
            return 404, {"detail": "Session not found"}
        if path.startswith("/api/history/"):
            return 200, {"history": session["history"]}
        if path.startswith("/api/chat/stream_status/") and "pending" in session:
            return 200, {"status": "streaming"}
        if path.startswith("/api/chat/stop/"):
            self.stopped_session_ids.append(session["id"])
            return 200, {"stopped": True}
        if (method, path) == ("POST", "/api/chat_stream"):
            if len(form["message"]) > MAX_MESSAGE_LENGTH:
                return 400, {"detail": "Message exceeds maximum length"}
            return self.error_response or (200, "".join(self._stream_chat(session, form)))
        return 404, {"detail": "Not Found"}

    def _create_session(self, form):
        for endpoint in self.endpoints:
            names = endpoint["models"] + endpoint.get("models_extra", [])
            if endpoint["endpoint_id"] == form.get("endpoint_id") and form.get("model") in names:
                session = {"id": f"s{len(self.sessions)}", "name": form.get("name", "")}
                session["model"] = form["model"]
                self.sessions[session["id"]] = session | {"history": []}
                return 200, session
        return 400, {"detail": "Unknown model or endpoint"}

    def _stream_chat(self, session, form):
        text = form["message"]
        is_action = _ACTION_PATTERN.search(text) and not _QUESTION_PATTERN.match(text)
        session["form"] = form
        session["runs_agent"] = form.get("mode") != "chat" or bool(is_action)
        session["blocks_tools"] = bool(_NO_TOOLS_PATTERN.search(text))
        session["history"].append({"role": "user", "content": form["message"], "metadata": None})
        yield ": heartbeat\n\n"
        yield encode_event({"type": "model_info", "model": session["model"]})
        if self.error_event:
            yield "event: error\n" + encode_event(self.error_event)
            return
        model = self.answered_by or session["model"]
        metrics = self.metrics | {"model": model, "requested_model": session["model"]}
        message = {"role": "assistant", "content": self.answer, "metadata": metrics}
        if self.is_stopped_by_owner:
            message |= {"content": self.answer[:7], "metadata": {"stopped": True, "model": model}}
        if self.tool_name:
            metrics["tool_events"] = [{"round": 1, "tool": self.tool_name}]
            yield encode_event({"type": "tool_start", "tool": self.tool_name, "round": 1})
        if self.answer:
            session.setdefault("pending" if self.defers_answer else "history", []).append(message)
        if self.answered_by:
            yield encode_event({"type": "fallback", "answered_by": model})
        yield encode_event({"delta": "Let me think", "thinking": True})
        yield encode_event({"delta": self.answer[:7]})
        if self.truncates_stream or self.is_stopped_by_owner:
            return
        yield encode_event({"type": "something_new", "delta": "not a part of the answer"})
        yield encode_event({"delta": self.answer[7:]})
        yield encode_event({"type": "metrics", "data": metrics})
        if self.truncates_after_metrics:
            return
        if self.answer:
            yield encode_event({"type": "message_saved", "id": "a1"})
        yield "data: [DONE]\n\n"


@contextmanager
def run_fake_odysseus():
    fake = FakeOdysseus()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            is_form = self.headers.get("Content-Type") == "application/x-www-form-urlencoded"
            status, response = 401, {"error": "Invalid API token"}
            if self.headers.get("Authorization") == f"Bearer {TOKEN}":
                form = dict(parse_qsl(body)) if is_form else {}
                status, response = fake.handle_request(self.command, self.path, form)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(
                (response if isinstance(response, str) else json.dumps(response)).encode()
            )

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        fake.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield fake
        finally:
            server.shutdown()
