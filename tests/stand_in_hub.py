"""A small Hub on loopback, with the routes that `huggingface_hub` uses to publish a model and to load one.

It refuses what the real Hub is known to refuse. Its rules are written apart from kgd's, so that each checks the other.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

TOKEN = "hf_standInSecret"
USER = "tester"
REPO = r"(?P<name>[\w.-]+/[\w.-]+)"
LICENCES = ["apache-2.0", "mit", "cc-by-4.0", "openrail++", "other"]
"""A few of the real Hub's."""
LARGEST_REGULAR_FILE = 10 * 2**20


def header_errors(card):
    block = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    try:
        header = dict(yaml.safe_load(block[1]) or {}) if block else {}
    except (yaml.YAMLError, TypeError, ValueError):
        return ["Invalid YAML in README.md"]
    rules = {
        "license": "|".join(map(re.escape, LICENCES)),
        "language": "[a-z]{2,3}|code|multilingual",
        "base_model": r"(\w[\w.-]*/)?\w[\w.-]*",
        "datasets": r"(\w[\w.-]*/)?\w[\w.-]*",
        "tags": ".+",
    }
    errors = []
    for name, rule in rules.items():
        values = header.get(name, [])
        for value in values if isinstance(values, list) else [values]:
            if not (isinstance(value, str) and re.fullmatch(rule, value)):
                errors.append(f"{name} with value {value!r} is not valid")
    for result in (result for model in header.get("model-index", []) for result in model["results"]):
        required = [result["task"].get("type"), *map(result["dataset"].get, ("type", "name"))]
        required += [metric.get(name) for metric in result["metrics"] for name in ("type", "value")]
        errors += ["model-index lacks a required field"] * (None in required)
    return errors


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b"\n"}})
    branches: dict = field(default_factory=lambda: {"main": "0" * 40})

    def files(self, revision="main"):
        return self.commits[self.branches.get(revision, revision)]


class Refusal(Exception):
    pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files = {}, {}
        self.hangs_up_on = self.refuses = self.loses_answer_to = None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        path = urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.hangs_up_on and self.server.hangs_up_on in path:
            return
        status, headers = 200, {}
        try:
            method = self.command.replace("HEAD", "GET")
            route = next((r for r in ROUTES if re.fullmatch(r[0], f"{method} {path}")), None)
            if self.server.refuses and self.server.refuses in path:
                raise Refusal(403, "Storage limit reached")
            if route is None:
                raise Refusal(404, "NoSuchRoute")
            parts = re.fullmatch(route[0], f"{method} {path}").groupdict()
            result = route[1](self, headers, **{key: unquote(value) for key, value in parts.items() if value})
        except Refusal as refusal:
            status, code, *more = refusal.args
            result = {"error": code, **(more[0] if more else {})}
            headers |= {"X-Error-Code": code, "X-Error-Message": code}
        if self.server.loses_answer_to and self.server.loses_answer_to in path:
            return
        content = result if isinstance(result, bytes) else json.dumps(result).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def whoami(self, _=None):
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, f"Invalid credentials: {self.headers.get('Authorization')}")
        return {"name": USER, "orgs": [{"name": "read-only-org"}], "auth": {"accessToken": {"role": "write"}}}

    def find(self, name, revision="main"):
        repository = self.server.repositories.get(name)
        if not repository or (repository.private and self.headers.get("Authorization") != f"Bearer {TOKEN}"):
            raise Refusal(401, "RepoNotFound")
        if (sha := repository.branches.get(revision, revision)) not in repository.commits:
            raise Refusal(404, "RevisionNotFound")
        return repository, sha

    def create(self, _):
        self.whoami()
        asked = json.loads(self.body)
        name = f"{asked['organization'] or USER}/{asked['name']}"
        if not name.startswith(f"{USER}/"):
            raise Refusal(403, "No right to create a model in this namespace")
        url = {"url": f"{self.server.url}/{name}"}
        if name in self.server.repositories:
            raise Refusal(409, "Already created", url)
        self.server.repositories[name] = Repository(asked.get("visibility") == "private" or bool(asked.get("private")))
        return url

    def delete(self, _):
        self.whoami()
        asked = json.loads(self.body)
        self.find(name := f"{asked['organization'] or USER}/{asked['name']}")
        del self.server.repositories[name]
        return {}

    def validate(self, _=None, card=None):
        if errors := header_errors(json.loads(self.body)["content"] if card is None else card):
            raise Refusal(400, "Invalid metadata", {"errors": [{"message": error} for error in errors]})
        return {"errors": [], "warnings": []}

    def refs(self, _, name):
        branches = self.find(name)[0].branches.items()
        listed = [{"name": branch, "ref": f"refs/heads/{branch}", "targetCommit": sha} for branch, sha in branches]
        return {"branches": listed, "converts": [], "tags": []}

    def info(self, _, name, revision="main"):
        repository, sha = self.find(name, revision)
        siblings = [{"rfilename": path} for path in repository.commits[sha]]
        return {"id": name, "sha": sha, "private": repository.private, "siblings": siblings}

    def tree(self, _, name, revision, folder=""):
        repository, sha = self.find(name, revision)
        files = {path: data for path, data in repository.commits[sha].items() if path.startswith(folder)}
        if not files:
            raise Refusal(404, "EntryNotFound")
        return [{"type": "file", "path": path, "size": len(data), "oid": sha} for path, data in files.items()]

    def download(self, headers, name, revision, path):
        repository, sha = self.find(name, revision)
        headers["X-Repo-Commit"] = sha
        if (data := repository.commits[sha].get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        headers["ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        return data

    def branch(self, _, name, revision):
        self.whoami()
        repository, sha = self.find(name)
        if re.search(r"[\s~^:?*\[\\]|\.\.", revision):
            raise Refusal(400, "Invalid reference for a branch")
        if revision in repository.branches:
            raise Refusal(409, "Reference already exists")
        repository.branches[revision] = sha
        return {}

    def upload_modes(self, _, name):
        self.whoami()
        self.find(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith(".safetensors") else "regular" for path in paths]
        return {
            "files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in zip(paths, modes, strict=True)]
        }

    def large_file_batch(self, _, name):
        objects = json.loads(self.body)["objects"]
        return {
            "objects": [{**o, "actions": {"upload": {"href": f"{self.server.url}/lfs/{o['oid']}"}}} for o in objects]
        }

    def large_file(self, _, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, "Wrong checksum")
        self.server.large_files[oid] = self.body
        return {}

    def commit(self, _, name, revision):
        self.whoami()
        repository, parent = self.find(name, revision)
        files = dict(repository.commits[parent])
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = data = base64.b64decode(value["content"])
                if len(data) > LARGEST_REGULAR_FILE or b"\0" in data:
                    raise Refusal(400, "Large and binary files must go through LFS")
                if value["path"] == "README.md":
                    self.validate(card=data.decode())
            elif kind == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif kind == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "EntryNotFound")
        sha = repository.branches[revision] = hashlib.sha1(parent.encode() + self.body).hexdigest()
        repository.commits[sha] = files
        return {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}


ROUTES = [
    ("GET /api/whoami-v2", Handler.whoami),
    ("POST /api/repos/create", Handler.create),
    ("DELETE /api/repos/delete", Handler.delete),
    ("POST /api/validate-yaml", Handler.validate),
    (rf"GET /api/models/{REPO}/refs", Handler.refs),
    (rf"GET /api/models/{REPO}(?:/revision/(?P<revision>[^/]+))?", Handler.info),
    (rf"GET /api/models/{REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)", Handler.tree),
    (rf"POST /api/models/{REPO}/branch/(?P<revision>[^/]+)", Handler.branch),
    (rf"POST /api/models/{REPO}/preupload/[^/]+", Handler.upload_modes),
    (rf"POST /api/models/{REPO}/commit/(?P<revision>[^/]+)", Handler.commit),
    (rf"POST /{REPO}\.git/info/lfs/objects/batch", Handler.large_file_batch),
    (r"PUT /lfs/(?P<oid>\w+)", Handler.large_file),
    (rf"GET /{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.download),
]
