"""A real S3 server on loopback: SeaweedFS."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager

BUCKET = "indexes"
_KEYS = {"accessKey": "tests", "secretKey": "only-for-tests"}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _wait_until_it_stores(server, ports, log):
    """A folder under /buckets is a bucket."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/ready"
    deadline = time.monotonic() + 120
    while True:
        try:
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            return opener.open(urllib.request.Request(address, b"ready", method="PUT"), timeout=30).close()
        except OSError:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)


@contextmanager
def s3_server(folder):
    """Gives the environment of a client. It names the region and the keys, so that none is looked up elsewhere."""
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    identity = {"name": "tests", "credentials": [_KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = {
        **ports,
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            _wait_until_it_stores(server, ports, folder / "log")
            yield {
                "AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3.port']}",
                "AWS_ALLOW_HTTP": "true",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
                "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()
