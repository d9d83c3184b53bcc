"""The real ucimlrepo against a server on this machine."""

import gzip
import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import certifi
import pytest
import trustme
import ucimlrepo.fetch

from kanbench import UserError
from kanbench.data.datasets import StudySet
from kanbench.data.user import UCI

CSV = (
    "code,size,kind,colour\n" + "".join(f"{n},{n * n % 17}.5,{'ab'[n % 2]},{'rgb'[n % 3]}\n" for n in range(60))
).encode()
ROLES = {"code": "ID", "size": "Feature", "kind": "Target", "colour": "Feature"}


class Tiny(StudySet):
    name, uci_id, shape, label, text = "tiny", 1, (60, 4), "kind", ("kind", "colour")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, is_data = self.server, self.path.endswith(".csv")
        server.requests += 1
        about = {
            "uci_id": 1,
            "name": "tiny",
            "num_instances": server.declared_rows,
            "additional_info": None,
            "intro_paper": None,
        }
        about |= {
            "data_url": f"{server.url}/data.csv",
            "variables": [{"name": n, "role": r} for n, r in ROLES.items()],
        }
        body = CSV if is_data else json.dumps({"status": 200, "data": about}).encode()
        fault = server.fault if is_data or server.fault == "html" else None
        if fault == "stall":
            server.released.wait(10)
            return
        self.send_response(502 if fault == "502" else 200)
        if fault not in ("silent cut", "html", "last cell cut"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(
            {"cut": body[:300], "silent cut": body[:300], "last cell cut": body[:-3], "html": b"<html>"}.get(
                fault, body
            )
        )

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.fault, server.requests = f"http://127.0.0.1:{server.server_port}", None, 0
        server.released, server.declared_rows = threading.Event(), 60
        monkeypatch.setattr(ucimlrepo.fetch, "API_BASE_URL", f"{server.url}/api")
        for name, value in {
            "KANBENCH_DATA": tmp_path,
            "XDG_CACHE_HOME": tmp_path / "cache",
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


def test_downloads_once(server, tmp_path):
    assert Tiny().table.fingerprint == Tiny().table.fingerprint
    assert server.requests == 2 and [path.name for path in tmp_path.iterdir()] == ["tiny.csv.gz"]


def test_any_id_follows_ucis_roles(server):
    table = UCI(id=1).table
    assert (list(table.features), table.target_name, table.classes) == (
        ["size", "colour"],
        "kind",
        ["a", "b"],
    )


def test_an_unwritable_data_folder_falls_back_on_the_cache(server, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KANBENCH_DATA", str(tmp_path / "file"))
    assert len(Tiny().table.target) == len(Tiny().table.target) == 60 and server.requests == 2


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        *(("cut", "IncompleteRead"), ("silent cut", "rows, not 60"), ("last cell cut", "cut off")),
        *(("502", "502"), ("html", "JSONDecodeError"), ("stall", "not finished after 1 s")),
    ],
)
def test_a_fault_is_explained_and_stores_nothing(server, tmp_path, monkeypatch, fault, why):
    server.fault = fault
    monkeypatch.setenv("KANBENCH_TIMEOUT", "1" if fault == "stall" else "30")
    with pytest.raises(UserError, match=f"(?s){why}.*public/1/data.csv.*tiny.csv.gz.*no network: breast_cancer"):
        Tiny().load()
    assert not list(tmp_path.iterdir())


def test_more_rows_than_uci_declares_are_accepted(server):
    server.declared_rows = 45
    assert len(UCI(id=1).table.target) == 60


def test_the_target_of_a_file_placed_by_hand_is_not_guessed(server, tmp_path):
    (tmp_path / "uci_1.csv.gz").write_bytes(gzip.compress(CSV))
    with pytest.raises(UserError, match="--data.target COLUMN"):
        UCI(id=1).load()


def test_a_python_without_certificates_can_download(server, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "certifi.pem")
    accept = server.get_request

    def accept_securely():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    server.get_request, server.url = accept_securely, server.url.replace("http", "https")
    monkeypatch.setattr(ucimlrepo.fetch, "API_BASE_URL", f"{server.url}/api")
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "certifi.pem"))
    monkeypatch.setattr("urllib.request._opener", None)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert len(Tiny().table.target) == 60 and "SSL_CERT_FILE" not in os.environ
