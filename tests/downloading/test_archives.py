import gzip
import io
import stat
import tarfile
import zipfile

import pytest

from layouts import tarred
from shardmill import ShardmillError
from shardmill.downloading import archives
from support import real_data, run_entry


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, *link in members:
            member = zipfile.ZipInfo(name)
            if link:
                member.external_attr, content = (stat.S_IFLNK | 0o777) << 16, link[0]
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


PACKERS = {
    "a.zip": zipped,
    "a.tar": tarred,
    "a.TGZ": lambda members: tarred(members, "gz"),
    "a.tar.bz2": lambda members: tarred(members, "bz2"),
    "a.tar.xz": lambda members: tarred(members, "xz"),
}


@pytest.fixture
def unpacked(site, tmp_path):
    def download(name, data, **options):
        out = tmp_path / "deep" / "raw"
        run_entry("download", tmp_path, out, **site.put(name, data), **options)
        assert not any(file.is_symlink() for file in out.rglob("*"))
        return {str(f.relative_to(out)): f.read_bytes() for f in out.rglob("*") if f.is_file()}

    return download


@pytest.mark.parametrize("name", PACKERS)
def test_members_become_plain_files(unpacked, name):
    big = bytes(3 << 20)
    members = [
        ("top/link", tarfile.SYMTYPE, "../top/a"),
        ("./top/a", b"1"),
        ("top\\windows", big),
        ("top/.git/config", b"[core]"),
    ]
    data = PACKERS[name](members)
    assert unpacked(name, data) == {"top/a": b"1", "top/link": b"1", "top/windows": big}
    assert unpacked(name, data, unpack=False) == {name: data}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a.zip", "a.TGZ"])
def test_nothing_lands_outside_or_twice(unpacked, tmp_path, name):
    (tmp_path / "mine").write_text("kept")
    for members, message in [
        ([("../../../mine", b"x")], "leads outside"),
        ([("a\\..\\..\\mine", b"x")], "leads outside"),
        ([(str(tmp_path / "mine"), b"x")], "leads outside"),
        ([("link", tarfile.SYMTYPE, str(tmp_path / "mine"))], "none of its files"),
        ([("link", tarfile.LNKTYPE, "../../../mine")], "none of its files"),
        ([("up", tarfile.SYMTYPE, "../../.."), ("up/mine", b"x")], "none of its files"),
        ([("a", b"1"), ("a", b"2")], "two members"),
        ([("a", b"1"), ("a/b", b"2")], "two members"),
        ([("d/" * 70 + "a", b"")], "nested over 64"),
        ([("a", bytes(600_000)), ("b", bytes(600_000))], "unpacks to over 1,000,000 bytes"),
        ([("a", bytes(600_000)), ("b", tarfile.SYMTYPE, "a")], "raise `max_size`"),
    ]:
        with pytest.raises(ShardmillError, match=message):
            unpacked(name, PACKERS[name](members), max_size="1MB")
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["deep", "mine"]
        assert (tmp_path / "mine").read_text() == "kept"


def test_limits_on_members_and_headers(unpacked, monkeypatch):
    with pytest.raises(ShardmillError, match="not a file"):
        unpacked("a.tar", tarred([("pipe", tarfile.FIFOTYPE, "")]))
    with pytest.raises(ShardmillError, match="a header has over"):
        unpacked("a.tgz", tarred([("n" * (2 << 20), b"")], "gz"))
    monkeypatch.setattr(archives, "MOST_MEMBERS", 1)
    with pytest.raises(ShardmillError, match="over 1 members"):
        unpacked("a.zip", zipped([("a", b""), ("b", b"")]))


def test_damage_is_never_taken_for_the_end(unpacked):
    members = [("a", b"1" * 512), ("b", b"2" * 512), ("c", b"3" * 512)]
    tar, packed = tarred(members), gzip.compress(tarred(members))
    for name, data in [
        ("a.tar", tar[:1024]),
        ("a.tar", tar[:1700]),
        ("a.tar", tar[:1024] + b"x" + tar[1025:]),
        ("a.tgz", packed[:-6] + b"xx" + packed[-4:]),
        ("a.tgz", b"plain text"),
        ("a.zip", zipped(members)[:-30]),
    ]:
        with pytest.raises(ShardmillError, match=f"{name} is not a sound archive"):
            unpacked(name, data)


def test_a_zip_made_on_a_mac(unpacked):
    archive = real_data("snli/mini_snli_1.0.zip")
    with zipfile.ZipFile(archive) as stock:
        expected = {name: stock.read(name) for name in stock.namelist() if name[-1] != "/"}
    assert "snli_1.0/Icon\r" in expected
    assert unpacked(archive.name, archive.read_bytes()) == expected
