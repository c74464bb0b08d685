"""Reading a file in memory or on a disk runs no Python code, so a called function may do it."""

import io

import pytest

import framejit

DATA = bytes(range(256)) * 2


class Reader:
    def __init__(self, file):
        self.file, self.count = file, 0

    def skip(self, depth):
        if depth:
            return self.skip(depth - 1)
        self.count += 1
        return len(self.file.read(2))


def skipped(reader, n):
    total = 0
    for k in range(n):
        total += reader.skip(k % 3)
    return total, reader.count


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_reads_stay_in_the_graph(is_on_disk, tmp_path, must_compile):
    (path := tmp_path / "data").write_bytes(DATA)
    with path.open("rb") if is_on_disk else io.BytesIO(DATA) as file:
        assert framejit.compile(skipped)(Reader(file), 200) == (400, 200)
        assert file.tell() == 400
    assert framejit.stats().side_exits < 5


def test_a_raw_file_in_python_sees_the_writes(must_compile):
    class Raw(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            seen.append(reader.count)
            buffer[:2] = b"ab"
            return 2

    seen, reader = [], Reader(io.BufferedReader(Raw()))
    assert framejit.compile(skipped)(reader, 50) == (100, 50)
    assert seen == list(range(1, 51))


def test_a_closed_file_raises(must_compile):
    (file := io.BytesIO(DATA)).close()
    with pytest.raises(ValueError, match="closed file"):
        framejit.compile(skipped)(reader := Reader(file), 50)
    assert reader.count == 1
