"""TLS, and a token that stays secret."""

import asyncio
import socket

import pytest

import tidemill as tm
from tests.broker import free_ports
from tests.embedded.conftest import tidemill, write_job
from tests.embedded.test_clients import words
from tests.embedded.tls import certify

JOB = 'job.query("events", job.stream("events", {"n": int}))'
TOKEN = "s3cr3t-t0ken"


def test_tls_serves_those_who_trust_the_certificate(tmp_path):
    cert, key, issuer = certify(tmp_path)
    address = f"127.0.0.1:{free_ports(1)[0]}"

    async def count(scheme, **options):
        async with tm.AsyncClient(f"{scheme}://{address}", TOKEN, patience=0, **options) as client:
            await client.send("words", [{"word": "a"}])
            return (await anext(client["counts"].subscribe())).upserts

    async def main():
        async with tm.start(words(), listen=address, token=TOKEN, tls_cert=cert, tls_key=key):
            with pytest.raises(tm.SetupError, match=r"cannot be trusted: .*certificate verify failed"):
                await count("https")
            with pytest.raises(tm.Unreachable):
                await count("http")
            assert await count("https", tls_ca=issuer) == [{"word": "a", "n": 1}]

    asyncio.run(main())


def test_wrong_tls_options_are_explained(tmp_path):
    cert, key, _ = certify(tmp_path)

    async def main(**options):
        async with tm.start(words(), listen="127.0.0.1:0", **options):
            pass

    for options in ({"tls_key": key}, {"tls_cert": cert}, {"tls_cert": "absent"}, {"tls_cert": key, "tls_key": cert}):
        with pytest.raises(tm.SetupError, match="--tls-cert"):
            asyncio.run(main(**options))


@pytest.mark.parametrize("token", [(), ("--token", "")])
def test_an_address_beyond_loopback_needs_a_token(token):
    done = tidemill("run", write_job(JOB), "--listen", "0.0.0.0:0", *token)
    assert (done.returncode, "needs a secret" in done.stderr) == (1, True)


def test_the_token_reaches_no_log_and_no_answer(serve, capfd):
    service = serve(write_job(JOB), "--token", TOKEN)
    host, port = service.url.removeprefix("http://").split(":")
    start = f"HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\nAuthorization: Bearer {TOKEN}"
    for request in [
        f"GET /v1/status {start}\0\r\n\r\n",
        f"GET /v1/status {start}{'x' * 300_000}\r\n\r\n",
        f"GET /v1/status {start}\r\nNo colon\r\n\r\n",
        f"GET /v1/status?token={TOKEN} HTTP/9\r\n\r\n",
        f"POST /v1/sources/events {start}\r\nTransfer-Encoding: chunked\r\n\r\n{TOKEN}\r\n\r\n",
        f"POST /v1/sources/events {start}\r\nContent-Encoding: gzip\r\nContent-Length: 12\r\n\r\n{TOKEN}",
        f"POST /v1/part {start}\r\nContent-Length: 12\r\n\r\n{TOKEN}",
    ]:
        with socket.create_connection((host, int(port)), timeout=60) as connection:
            connection.sendall(request.encode())
            assert connection.recv(100).split()[1] in (b"400", b"505"), request[:200]
    for path in ("/v1/status", "/v1/plan", "/v1/sources", "/v1/targets", "/metrics", "/healthz", "/readyz", "/"):
        status, body = service.request(path, Authorization=f"Bearer {TOKEN}")
        assert (status, TOKEN in str(body)) == (200, False)
    assert service.stop() == 0
    log = "".join(capfd.readouterr())
    assert (service.url in log, TOKEN in log, "Traceback" in log) == (True, False, False), log
