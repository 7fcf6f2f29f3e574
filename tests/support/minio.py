"""A real MinIO on loopback, and a proxy in front of it that does what AWS and other services do."""

import http.client
import json
import os
import secrets
import socket
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import boto3
import requests
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.commands import wait_until
from support.servers import running
from wheelyard.environments.conda import conda_programs
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

KEY, SECRET = "dummykey", "dummysecret"
AWS_VARIABLES = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    # Until a test names its own server, a stray request goes nowhere.
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
}


@contextmanager
def minio_server(folder):
    """Yields its URL."""
    program = conda_programs("minio", ["minio-server"], Context(Cache.from_environment(), Mirrors())) / "minio"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    command = [program, "server", folder / "data", "--address", address, "--certs-dir", folder / "certs", "--quiet"]

    def is_ready():
        assert server.poll() is None, "MinIO has stopped"
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/minio/health/cluster", timeout=60).ok

    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


def client_for(endpoint):
    return boto3.client("s3", endpoint_url=endpoint)


def new_public_bucket(client):
    name = f"test-{secrets.token_hex(6)}"
    client.create_bucket(Bucket=name)
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{name}/*"}
    client.put_bucket_policy(Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}))
    return name


class Proxy:
    """`edit(request)` may change a request, or answer it; `amend(request, answer)` may change or drop the answer."""

    def __init__(self, upstream):
        self.upstream = urlsplit(upstream).netloc
        self.edit = lambda request: None
        self.amend = lambda request, answer: answer
        self.requests = []

    @contextmanager
    def serving(self):
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_any(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.requests.append((self.command, self.path))
                answer = proxy.edit(self) or proxy.amend(self, proxy._forward(self))
                self.close_connection = True
                if answer:
                    status, headers, body = answer
                    self.send_response_only(status)
                    for name, value in ({"Content-Length": len(body)} | headers | {"Connection": "close"}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any  # noqa: N815

        with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as self.url:
            yield self

    def _forward(self, request):
        dropped = {"authorization", "host", "expect", "x-amz-date", "x-amz-content-sha256"}
        headers = {name: value for name, value in request.headers.items() if name.lower() not in dropped}
        if "Authorization" in request.headers:
            signed = AWSRequest(request.command, f"http://{self.upstream}{request.path}", headers, request.body)
            S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(signed)
            headers = dict(signed.headers)
        connection = http.client.HTTPConnection(self.upstream)
        try:
            connection.request(request.command, request.path, request.body, headers)
            answer = connection.getresponse()
            kept = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
            return answer.status, kept, answer.read()
        finally:
            connection.close()


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>from the proxy</Message></Error>".encode()
