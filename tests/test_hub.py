"""Fetching pretrained models, with huggingface_hub's own client and cache, from a hub on loopback."""

import hashlib
import json
import logging
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import httpx

import mindcine
from mindcine.targets import frozen
from mindcine.targets.frozen import find_model, name_of_version

NAME, OLD, NEW = "lab/model", "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, commits = self.path.partition("?")[0], self.server.commits
        asked = re.search(r"/(?:revision|tree|resolve)/(\w+)/?(.*)", path)
        commit = asked and (list(commits)[-1] if asked[1] == "main" else asked[1])
        if commit not in commits:
            return self.send_error(404)
        if "/resolve/" in path:
            body = commits[commit][asked[2]]
        elif "/tree/" in path:
            files = commits[commit].items()
            body = json.dumps(
                [dict(type="file", path=name, size=len(data), oid=tag(data)) for name, data in files]
            ).encode()
        else:
            body = json.dumps({"id": NAME, "sha": commit}).encode()
        self.send_response(200)
        for header in {
            "Content-Length": len(body),
            "ETag": f'"{tag(body)}"',
            "X-Repo-Commit": commit,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def tag(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def commits(tmp_path, monkeypatch):
    """The files of each commit of the hub's one model. The last is its main branch."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, address = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        frozen._sizes_on_hub.cache_clear()
        yield server.commits
        server.shutdown()


def files_of(model):
    return sorted(path.relative_to(model.path).as_posix() for path in model.path.rglob("*.*"))


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_only_configuration_and_one_kind_of_weights_are_fetched(weights, commits, caplog):
    commits[OLD] = {
        name: name[0].encode() * 10**6 for name in ["config.json", "run.py", weights, "pytorch_model.bin"]
    }
    with caplog.at_level(logging.INFO):
        assert files_of(find_model(NAME)) == ["config.json", weights]
    assert "Downloading 2 MB" in caplog.text


@pytest.mark.parametrize(
    ("cached", "rest"),
    [
        (["open_clip_model.safetensors"], ["open_clip_config.json"]),
        (
            ["unet/config.json", "unet/diffusion_pytorch_model.safetensors"],
            ["text_encoder/model.safetensors"],
        ),
    ],
)
def test_a_partly_cached_model_is_completed_at_its_own_revision(cached, rest, commits):
    commits[OLD] = {name: name.encode() for name in cached + rest}
    for name in cached:
        huggingface_hub.hf_hub_download(NAME, name)  # As open_clip and diffusers fetch.
    commits[NEW] = dict.fromkeys(commits[OLD], b"new")
    model = find_model(NAME)
    assert (model.version, files_of(model)) == (OLD, sorted(cached + rest))

    (model.path / rest[0]).unlink()
    assert files_of(find_model(NAME)) == sorted(cached + rest)


def test_without_a_connection_what_is_there_is_used_or_refused(commits, monkeypatch):
    commits[OLD] = {"config.json": b"{}", "model.safetensors": b"weights"}
    huggingface_hub.hf_hub_download(NAME, "model.safetensors")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(mindcine.InputError, match="not whole on this machine"):
            find_model(NAME)
    huggingface_hub.hf_hub_download(NAME, "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_model(NAME).version == OLD


@pytest.mark.parametrize("fault", [httpx.ReadError, httpx.ReadTimeout, ConnectionError])
def test_a_download_that_breaks_off_says_so(fault, monkeypatch):
    def download(*_, dry_run=False, **__):
        if dry_run:
            return [SimpleNamespace(filename="model.safetensors", file_size=1, will_download=True)]
        raise fault("reset")

    monkeypatch.setattr(frozen, "_snapshot", lambda name: None)
    monkeypatch.setattr(frozen, "snapshot_download", download)
    with pytest.raises(mindcine.InputError, match=r"lab/unsteady broke off \(reset\)"):
        find_model("lab/unsteady")


def test_a_recorded_revision_is_fetched_after_its_owner_has_moved_on(commits):
    commits |= {commit: {"config.json": b"{}", "model.safetensors": commit.encode()} for commit in (OLD, NEW)}
    assert find_model(NAME).version == NEW
    assert (find_model(name_of_version(NAME, OLD)).path / "model.safetensors").read_text() == OLD
    assert find_model(NAME).version == NEW
