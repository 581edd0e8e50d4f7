import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.build import cache, toolchain

SOURCE = '#include "runtime.h"\nSDFLOW_EXPORT int answer() { return ANSWER; }\n'
SCRIPT = f"from sdflow.runtime.build import toolchain; print(toolchain.load({SOURCE!r}, ['-DANSWER=42']).answer())"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SDFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_spare", [])


def start(**environment):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], stdout=pipe, stderr=pipe, text=True, env={**os.environ, **environment}
    )


def wrapper(tmp_path, script):
    """A compiler that runs some shell commands first."""
    path = tmp_path / "compiler"
    path.write_text(f'#!/bin/sh\n{script}\nexec {toolchain.compiler().command[0]} "$@"\n')
    path.chmod(0o700)
    return str(path)


def test_an_entry_is_made_once_and_is_private():
    made = []
    for _ in range(2):
        path = cache.file("entry", lambda: made.append(1) or b"contents")
    assert (made, cache.read("entry")) == ([1], b"contents")
    assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: b"x" + data[1:]])
def test_a_damaged_entry_is_built_again(damage):
    path = toolchain.build(SOURCE, ["-DANSWER=1"])
    path.write_bytes(damage(path.read_bytes()))
    assert toolchain.load(SOURCE, ["-DANSWER=1"]).answer() == 1


def test_a_folder_that_others_can_write_to_is_not_used():
    cache.write("entry", b"planted")
    cache.folder().chmod(0o777)
    assert cache.read("entry") is None
    with pytest.warns(RuntimeWarning, match="other users"):
        assert cache.write("entry", b"ours").parent != cache.folder()
    assert cache.read("entry") == b"ours"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_full_or_read_only_cache_costs_only_a_warning(monkeypatch, code):
    replace = os.replace

    def refuse(source, target):
        if target.parent == cache.folder():
            raise OSError(code, os.strerror(code))
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.warns(RuntimeWarning, match="SDFLOW_CACHE"):
        assert toolchain.load(SOURCE, ["-DANSWER=2"]).answer() == 2
    assert list(cache.folder().iterdir()) == []


def test_a_cache_on_a_disk_that_allows_no_programs_still_works(monkeypatch):
    def load(path, *mode, real=ctypes.CDLL):
        if path.startswith(str(cache.folder())):
            raise OSError("failed to map segment from shared object")
        return real(path, *mode)

    monkeypatch.setattr(ctypes, "CDLL", load)
    assert toolchain.load(SOURCE, ["-DANSWER=5"]).answer() == 5


def test_the_entries_longest_unused_go_first(monkeypatch):
    monkeypatch.setenv("SDFLOW_CACHE_MB", "1")
    for age, name in enumerate("abc"):
        os.utime(cache.write(name, bytes(300_000)), (age, age))
    cache.read("a")
    cache.write("d", bytes(300_000))
    assert sorted(path.name for path in cache.folder().iterdir()) == ["a", "c", "d"]


def test_abandoned_writes_are_swept_up():
    cache.write("entry", b"")
    old, recent = cache.folder() / "unfinished-1", cache.folder() / "unfinished-2"
    old.touch(), recent.touch(), os.utime(old, (0, 0))
    cache.trim(cache.folder())
    assert (old.exists(), recent.exists()) == (False, True)


def test_flags_compiler_processor_and_headers_are_in_the_name(monkeypatch, tmp_path):
    names = [toolchain.library_name(SOURCE), toolchain.library_name(SOURCE, ["-O3"])]
    for change in (
        lambda: monkeypatch.setenv("SDFLOW_CXXFLAGS", "-g"),
        lambda: monkeypatch.setenv("CXX", wrapper(tmp_path, "")),
        lambda: (os.utime(tmp_path / "compiler", (1, 1)), toolchain._compiler.cache_clear()),
        lambda: monkeypatch.setattr(toolchain, "processor", lambda: "another"),
        lambda: monkeypatch.setattr(toolchain, "headers_digest", lambda: "another"),
    ):
        change()
        names.append(toolchain.library_name(SOURCE))
    assert len(set(names)) == len(names)


def test_eight_processes_may_compile_at_once():
    assert [process.communicate() for process in [start() for _ in range(8)]] == [("42\n", "")] * 8
    assert len(list(cache.folder().iterdir())) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_build_that_is_stopped_half_way_leaves_nothing_behind(tmp_path, how):
    begun = tmp_path / "begun"
    slow = wrapper(tmp_path, f"[ -e {begun} ] || {{ touch {begun}; exec sleep 20; }}")
    process = start(CXX=slow, TMPDIR=str(tmp_path))
    while not begun.exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(how)
    process.wait(10)
    assert cache.size() == 0
    assert start(CXX=slow).communicate()[0] == "42\n"


def test_a_compiler_without_openmp_still_works(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", wrapper(tmp_path, 'case "$*" in *openmp*) exit 1;; esac'))
    assert toolchain.load(SOURCE, ["-DANSWER=3"]).answer() == 3
    assert not toolchain.compiler().has_openmp()


def test_a_compiler_that_is_killed_is_not_taken_to_lack_openmp(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", wrapper(tmp_path, f'case "$*" in *openmp*) [ -e {tmp_path}/room ] || kill -9 $$;; esac'))
    with pytest.raises(SdflowError, match="was stopped"):
        toolchain.load(SOURCE, ["-DANSWER=3"])
    assert cache.count() == 0
    (tmp_path / "room").touch()
    assert toolchain.load(SOURCE, ["-DANSWER=3"]).answer() == 3


@pytest.mark.skipif(not shutil.which("clang++"), reason="clang++ is not installed")
def test_clang_works(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    assert toolchain.load(SOURCE, ["-DANSWER=4"]).answer() == 4


def test_a_missing_compiler_gets_one_line(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingDependency, match=r"^No C\+\+ compiler.*install.*$"):
        toolchain.build(SOURCE)


def test_a_failure_shows_the_compilers_words_and_the_source():
    with pytest.raises(SdflowError, match=r"(?s)\.cpp.*ANSWER"):
        toolchain.build(SOURCE)
