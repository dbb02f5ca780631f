"""Chat completions and a scripted model server for tests."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_token_logprobs(first_probability, second_probability, token="x"):
    """Return an element of `logprobs.content` with two candidates."""
    top_logprobs = [
        {"token": token, "logprob": math.log(first_probability)},
        {"token": "y", "logprob": math.log(second_probability)},
    ]
    return {"token": token, "logprob": math.log(first_probability), "top_logprobs": top_logprobs}


def make_completion(answer="yes", u=0.2, *, model="small", finish_reason="stop", entries=None):
    """Return a completion whose only token has uncertainty `u`, or no logprobs if `u` is None.

    `entries` replaces the elements of `logprobs.content`.
    """
    if entries is None and u is not None:
        entries = [make_token_logprobs(1 - u / 2, max(u / 2, 1e-300), answer or "x")]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": answer},
        "finish_reason": finish_reason,
        "logprobs": None if entries is None else {"content": entries},
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def split_status(response):
    """Return `(status, body)` for a scripted response, which is that tuple or only a body."""
    return response if isinstance(response, tuple) else (200, response)


@contextmanager
def run_scripted_server(handle_request):
    """Yield the base URL of a server. `handle_request(body)` returns a scripted response."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            request_body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, response_body = split_status(handle_request(request_body))
            content = json.dumps(response_body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *arguments):
            """Ignore the error, because tests disconnect their clients deliberately."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
