"""`roleagent data download`, for Search-R1's files."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import roleagent

PARTS = {"part_aa": b"a" * 100_000, "part_ab": bytes(range(256)) * 1000}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, asked = PARTS[self.path.rpartition("/")[2]], self.headers.get("Range")
        start = int(asked[6:-1]) if asked and self.server.takes_ranges else None
        self.send_response(200 if start is None else 206)
        self.send_header("Content-Length", str(len(body[start:])))
        self.end_headers()
        self.server.asked += [(self.path, asked)] if asked else []
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[start : self.server.breaks_at])

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_the_index_is_joined_and_a_broken_download_goes_on(tmp_path, takes_ranges):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.takes_ranges, server.breaks_at = [], takes_ranges, 150_000
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = ["data", "download", "search-index", "--data-dir", tmp_path]
        command += ["--url", f"http://127.0.0.1:{server.server_port}"]
        assert "same command goes on" in roleagent(*command, code=1)
        assert not (tmp_path / "e5_Flat.index").exists()
        server.asked, server.breaks_at = [], None
        for _ in range(2):
            roleagent(*command)
        server.shutdown()
    assert server.asked == [("/wiki-18-e5-index/resolve/main/part_ab", "bytes=150000-")]
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"".join(PARTS.values())]
