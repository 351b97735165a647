import http.server
import io
import threading
import zipfile

import gymnasium
import pytest
from helpers import ALFWORLD, write_game
from typer.testing import CliRunner

from agentgym_roleagent.cli import app


@pytest.fixture
def release(tmp_path):
    source = tmp_path / "source"
    games = [write_game(source, split=split) for split in ("train", "valid_seen", "valid_unseen")]
    return zipped({str(game.relative_to(source)): game.read_text() for game in games})


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def download(data_dir, body, status=200, length=None):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            moved = self.path == "/release"
            self.send_response(302 if moved else status)
            self.send_header("Location", "/asset")
            self.send_header("Content-Length", 0 if moved else length or len(body))
            self.end_headers()
            self.wfile.write(b"" if moved else body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/release"
        arguments = ["data", "download", "alfworld", "--url", url]
        try:
            return CliRunner().invoke(app, arguments, env={"ALFWORLD_DATA": str(data_dir)})
        finally:
            server.shutdown()


def test_a_download_can_be_played_and_is_not_repeated(tmp_path, release):
    result = download(tmp_path / "data", release)
    assert result.exit_code == 0 and "100%" in result.output
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["json_2.1.1"]
    assert "hot tomato" in gymnasium.make(ALFWORLD, data_dir=tmp_path / "data").reset()[0]
    again = download(tmp_path / "data", b"", status=500)
    assert again.exit_code == 0 and "already holds" in again.output


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda good: {"body": good[:-100], "length": len(good)}, "connection closed"),
        (lambda good: {"body": b"", "status": 404}, "404"),
        (lambda good: {"body": b"<html>Sign in</html>"}, "not a sound zip"),
        (lambda good: {"body": good.replace(b"tomato", b"potato")}, "CRC"),
        (lambda good: {"body": zipped({"README": ""})}, "holds no ALFWorld games"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, release, fault, message):
    result = download(tmp_path / "data", **fault(release))
    assert result.exit_code == 1 and message in result.output
    assert not list((tmp_path / "data").iterdir())


def test_a_partial_installation_is_explained_and_not_replaced(tmp_path, release):
    notes = write_game(tmp_path / "data", split="valid_seen")
    notes.write_text("mine")
    result = download(tmp_path / "data", release)
    assert result.exit_code == 1 and "not all three splits" in result.output
    assert notes.read_text() == "mine"
