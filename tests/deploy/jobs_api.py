"""A stand-in for the controller's `/api/jobs`, and the Slurm hooks installed to call it."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from pydantic import ValidationError

from netmodel.errors import explain
from netmodel.jobs.announcement import Announcement

HOOKS = Path(__file__).parents[2] / "deploy" / "slurm"


class JobsApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _JobsHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.jobs = {}
        self.calls = []
        self.token = None
        self.busy = 0
        self.asked = threading.Event()
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def answer(self, method, path, headers, body):
        self.asked.set()
        self.answering.wait()
        if self.token and headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"error": "a token is needed"}
        folder, _, name = path.rpartition("/")
        if method == "DELETE":
            return (200 if folder == "/api/jobs" and self.jobs.pop(unquote(name), None) else 404), {}
        if (folder, headers["Content-Type"]) != ("/api/jobs", "application/json"):
            return 404, {}
        if self.busy:
            self.busy -= 1
            return 409, {"error": "a rewire is under way"}
        try:
            job = Announcement(name=unquote(name), **json.loads(body))
        except ValidationError as error:
            return 400, {"error": explain(error)}
        self.jobs[job.name] = job
        return 200, {"name": job.name, "hosts": job.hosts, "predicted_step_s": 1.5}


class _JobsHandler(BaseHTTPRequestHandler):
    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(self.command, self.path, self.headers, body)
        self.server.calls.append((self.command, status))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_DELETE = do_PUT

    def log_message(self, *_):
        pass


def install_hooks(folder, address, settings="", scontrol="absent"):
    shutil.copytree(HOOKS, folder, dirs_exist_ok=True)
    own = f"address = {address}\nlog = {folder}/log\nscontrol = {folder / scontrol}"
    (folder / "hook.conf").write_text(f"[controller]\n{own}\n{settings}")
    (folder / "log").touch()
