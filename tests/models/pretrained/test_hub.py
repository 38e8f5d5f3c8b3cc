import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from privguard.errors import InputError
from privguard.models.pretrained.hub import Checkpoint

COMMIT = "ab" * 20


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path.startswith("/acme/known/") else 404)
        for name, value in {"X-Repo-Commit": COMMIT, "ETag": '"1"', "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between its tries
    download = huggingface_hub.hf_hub_download

    def point_at(port):
        local = partial(download, endpoint=f"http://127.0.0.1:{port}", cache_dir=tmp_path, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", local)

    return point_at


def test_the_commit_is_recorded_and_an_unknown_name_is_told_from_no_network(point_at):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        point_at(server.server_port)
        assert Checkpoint.find("hf", "acme/known").revision == COMMIT
        with pytest.raises(InputError, match="gives no model 'acme/unknown'"):
            Checkpoint.find("hf", "acme/unknown")
        server.shutdown()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(closed.getsockname()[1])
        assert Checkpoint.find("hf", "acme/known", COMMIT).revision == COMMIT
        with pytest.raises(InputError, match=r"cannot be reached.*hf download acme/other"):
            Checkpoint.find("hf", "acme/other")
