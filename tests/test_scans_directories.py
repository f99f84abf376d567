import os

import pytest
from pydicom.fileset import FileSet

from fetalsono.scans import InputFile, NotAScanError, ScanError, find_files, read_scan


def touch(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def names(directory, files):
    return [file.path.relative_to(directory).as_posix() for file in files]


def test_nested_files_come_in_the_order_that_people_count(tmp_path):
    touch(tmp_path, "b/IM10", "b/IM2", "a/deep/er/x", "C")
    assert names(tmp_path, find_files([tmp_path])) == ["a/deep/er/x", "b/IM2", "b/IM10", "C"]


def test_a_loop_of_links_ends_and_nothing_comes_twice(tmp_path):
    touch(tmp_path, "a/scan")
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "a" / "scan")
    assert names(tmp_path, find_files([tmp_path, tmp_path / "a"])) == ["a/scan"]


def test_only_a_file_that_was_asked_for_is_named(tmp_path):
    touch(tmp_path, "one", "directory/two")
    found = find_files([tmp_path / "one", str(tmp_path / "directory")])
    assert found == [InputFile(tmp_path / "one", True), InputFile(tmp_path / "directory" / "two", False)]


def test_a_missing_file_or_a_dead_link_fails_when_it_is_read(tmp_path):
    (tmp_path / "dead").symlink_to(tmp_path / "gone")
    files = find_files([tmp_path, tmp_path / "missing"])
    assert names(tmp_path, files) == ["dead", "missing"]
    for file in files:
        with pytest.raises(ScanError, match="no such file"):
            read_scan(file.path)


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NotAScanError, match="not a regular file"):
        read_scan(find_files([tmp_path])[0].path)


def test_a_dicomdir_is_recognised(tmp_path):
    FileSet().write(tmp_path)
    with pytest.raises(NotAScanError, match="Media Storage Directory"):
        read_scan(tmp_path / "DICOMDIR")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README", b"BMI and other notes\r\n"),
        ("notes", "Größe des Kopfes".encode("latin-1")),
        ("notes16", "notes".encode("utf-16")),
        ("empty.txt", b""),
        ("report", b"%PDF-1.7\n\x00\x01"),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0\x00"),
        ("._IM_0001.dcm", b"\x00\x05\x16\x07\x00"),
    ],
)
def test_other_files_are_recognised(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NotAScanError):
        read_scan(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("IM_0001", b"", "empty"),
        ("IM_0001", bytes(500), "damaged"),
        ("IM_0001", b"\xff" * 500, "damaged"),
        ("IM_0001", bytes(range(256)), "damaged"),
        ("scan.dcm", b"<html>404</html>", "damaged"),
    ],
)
def test_what_may_be_a_damaged_scan_is_an_error(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ScanError, match=cause) as caught:
        read_scan(tmp_path / name)
    assert not isinstance(caught.value, NotAScanError)
