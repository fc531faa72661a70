import os

import pytest

from oarlock.protocol.errors import ConfigError
from oarlock.tools.attachments import load_attachment
from oarlock.tools.contract import Attachment
from tests.tools.samples import gif, jpeg, pdf, png, webp

IMAGES = {"image/png": png, "image/jpeg": jpeg, "image/gif": gif, "image/webp": webp}


@pytest.mark.parametrize(("media_type", "make"), [*IMAGES.items(), ("application/pdf", lambda: pdf("hi"))])
def test_the_type_comes_from_the_content(work, media_type, make):
    (work / "wrong.txt").write_bytes(data := make())
    assert load_attachment("wrong.txt", work) == Attachment("wrong.txt", media_type, data)
    assert load_attachment(Attachment("a", "text/plain", data), work).media_type == media_type


def test_text_loses_its_bom_and_is_found_through_home_and_links(work):
    (work.parent / "home/a.png").write_bytes("\ufeffGIF89a café\r\n".encode())
    (work / "link").symlink_to(work.parent / "home/a.png")
    assert load_attachment("~/a.png", work) == Attachment("a.png", "text/plain", "GIF89a café\r\n".encode())
    assert load_attachment(work / "link", work.parent).name == "link"


@pytest.mark.parametrize("make", IMAGES.values())
def test_an_image_that_a_provider_would_refuse(work, make):
    assert load_attachment(Attachment("a", "", make(8000, 2)), work)
    with pytest.raises(ConfigError, match="8001x2 pixels"):
        load_attachment(Attachment("a", "", make(8001, 2)), work)
    for size in range(17, len(make())):
        with pytest.raises(ConfigError, match="cut short"):
            load_attachment(Attachment("a", "", make()[:size]), work)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"\xef\xbb\xbf", "empty"),
        (lambda: b"\x7fELF\0\0", "binary"),
        (lambda: "hi".encode("utf-16"), "UTF-16"),
        (lambda: b"ok\ncaf\xe9", r"not UTF-8 \(byte 0xe9 on line 2"),
        (lambda: b"a" * 3_000_000, "limited to 2 MB"),
        (lambda: png() + bytes(4_000_000), "limited to 3.75 MB"),
        (lambda: pdf("a") + bytes(21_000_000), "limited to 20 MB"),
        (lambda: pdf("a")[:200], "damaged"),
        (lambda: pdf("a", password="secret"), "encrypted"),
        (lambda: pdf(*"a" * 101), "101 pages"),
    ],
)
def test_bad_content_names_the_file_and_the_cause(work, make, cause, capsys):
    (work / "it").write_bytes(make())
    with pytest.raises(ConfigError, match=f"Cannot attach it: .*{cause}"):
        load_attachment("it", work)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing", "missing: No such file"),
        (".", "folder"),
        ("fifo", "FIFO"),
        ("/dev/zero", "device"),
        ("a\0b", "null"),
        (b"bytes", "a path or an Attachment"),
        (Attachment("a", "text/plain", "text"), "bytes"),
    ],
)
def test_what_is_not_a_file(work, source, cause):
    os.mkfifo(work / "fifo")
    with pytest.raises(ConfigError, match=cause):
        load_attachment(source, work)
