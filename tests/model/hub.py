"""The Hub's file endpoint on loopback."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(configs, cache):
    """Yields the env that leads to it, and the paths asked for. `org/hangs` gets no answer."""
    asked, closing = [], threading.Event()
    files = {f"/{name}/resolve/main/config.json": config for name, config in configs.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if self.path.startswith("/org/hangs/"):
                closing.wait()
                return b""
            body = json.dumps(files.get(self.path)).encode()
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", "c" * 40)
            if self.path not in files:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            return body

        def do_GET(self):
            if body := self.do_HEAD():
                self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        try:
            yield env, asked
        finally:
            closing.set()
            server.shutdown()
