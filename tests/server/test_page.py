"""What the server does for a browser: the page's files, signing in, Markdown, and `oarlock open`."""

import asyncio
import io
import json
import re
from urllib.parse import urlsplit

import pytest
from bs4 import BeautifulSoup
from yarl import URL

from tests.server.conftest import client
from tests.support import OARLOCK, cli, free_port, started, until, write

pytestmark = pytest.mark.slow


async def test_the_page_needs_no_token_and_opens_nothing_else(server):
    async with client(server.url) as bare:
        page = await bare.get("/", headers={"sec-fetch-site": "cross-site"})
        policy = page.headers["content-security-policy"]
        assert page.content_type == "text/html" and "default-src 'none'" in policy and "unsafe" not in policy
        assert (await bare.get("/", headers={"if-none-match": page.headers["etag"]})).status == 304
        assert (await bare.get("/assets/main.js")).content_type == "text/javascript"
        assert (await bare.get("/", headers={"host": "evil.example"})).status == 403
        for path in ("/assets/../api/agents", "//api/agents", "/assets/%2e%2e/page.py", "/assets/types.d.ts"):
            assert (await bare.get(URL(server.url + path, encoded=True))).status == 401, path


async def test_a_ticket_is_good_once_and_is_not_the_token(server, http):
    ticket = await (await http.post("/api/tickets")).json()
    async with client(server.url) as bare, client(server.url, ticket["ticket"]) as holder:
        assert (await holder.get("/api/agents")).status == 401
        assert (await bare.post("/api/sign-in", json=ticket, headers={"origin": "https://evil.example"})).status == 403
        assert (await (await bare.post("/api/sign-in", json=ticket)).json())["token"] == cli("token").stdout.strip()
        for body, status in ((ticket, 403), ({"ticket": ""}, 403), ({}, 400), ({"ticket": "x" * 2000}, 413)):
            assert (await bare.post("/api/sign-in", json=body)).status == status


async def test_markdown_has_no_html_and_only_plain_links(http):
    hostile = [
        "<script>x</script> <img src=x onerror=x> <a href='javascript:x'>a</a>",
        "[a](javascript:x) [b](JaVaScRiPt:x) [c](java&#115;cript:x) <vbscript:x> [d](data:text/html,x)",
        "[e](//x) [f](#/x)",
        '![a "b" <c>](https://x.example/a.png?"onload=x) ![d](data:image/png;base64,AA) [![e](http://x/e)](http://x/f)',
        '[a](https://x.example "https://bank.example")\n\n```"><b>\ncode\n```\n\n| a |\n| -: |\n| b |',
        "<b>" + "[" * 200_001,
    ]
    soup = BeautifulSoup(
        "".join((await (await http.post("/api/markdown", json={"texts": hostile})).json())["items"]), "html.parser"
    )
    assert {tag.name for tag in soup()} == {"p", "a", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert {name for tag in soup() for name in tag.attrs} == {"href", "title", "target", "rel", "class"}
    assert all(re.match("https?://x", link["href"]) and link["title"] == link["href"] for link in soup("a"))
    assert "<script>x</script>" in soup.text
    over = await http.post("/api/markdown", data=io.BytesIO(json.dumps({"texts": ["x" * 600_000] * 2}).encode()))
    assert over.status == 400 and "1,000,000" in await over.text()


async def test_open_serves_if_nothing_does_and_hands_the_browser_a_ticket(work):
    write(work, {"browser": '#!/bin/sh\necho "$1" >> links\n'})
    (work / "browser").chmod(0o755)
    port, env = str(free_port()), {"BROWSER": str(work / "browser")}
    with started([OARLOCK, "open", "--port", port], env) as first:
        try:
            await until((work / "links").exists)
            for what in ("run_0123abcd", "reviewer"):
                assert (await asyncio.to_thread(cli, "open", "--port", port, what, env=env)).returncode == 0
            links = (work / "links").read_text().split()
            assert [urlsplit(link).fragment.partition("?")[0] for link in links] == [
                "/inbox",
                "/runs/run_0123abcd",
                "/agents/reviewer",
            ]
            async with client(f"http://127.0.0.1:{port}") as bare:
                for link in links:
                    assert (await bare.post("/api/sign-in", json={"ticket": link.partition("ticket=")[2]})).ok
            assert "is in use" in cli("open", "--port", port, "--store", "memory").stderr
            assert "oarlock token" in cli("open", "--port", port, env={"OARLOCK_TOKEN": "x" * 20}).stderr
        finally:
            first.terminate()
        assert (
            cli("token").stdout.strip() not in "".join(first.communicate()) + "".join(links) and first.returncode == 0
        )
