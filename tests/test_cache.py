"""The toolchain and the on-disk cache."""

import errno
import os
import platform
import shlex
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from python_process import output_of, run_python, start_python

import autograd_compiler as ac
from autograd_compiler import target
from autograd_compiler.runtime import cache
from autograd_compiler.runtime.toolchain import open_library, shared_library

SEVEN = "int answer(void) { return 7; }"
GRADIENT = 'print(ac.kernel("y = x * x", tuned=False).grad("x")(3))'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "autograd-compiler"


class Compiler:
    """Stands between us and the real compiler, in a folder with a space in its name."""

    def __init__(self, parent, monkeypatch):
        self.path, self.log = parent / "my tools" / "cc", parent / "log"
        self.real = os.environ.get("CC", "cc")
        self.path.parent.mkdir()
        self.log.touch()
        self.install()
        monkeypatch.setenv("CC", str(self.path))

    def install(self, first=""):
        log = shlex.quote(str(self.log))
        self.path.write_text(f'#!/bin/sh\necho "$*" >> {log}\n{first}\nexec {self.real} "$@"\n')
        self.path.chmod(0o755)

    @property
    def runs(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    return Compiler(tmp_path, monkeypatch)


def answer(source=SEVEN, **options):
    with shared_library(source, **options) as path:
        return open_library(path).answer()


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_process_compiles_nothing_and_imports_no_pass(folder, compiler):
    assert run_python(GRADIENT) == "6.0"
    runs = compiler.runs
    heavy = ("lark", "islpy", "torch", "jax", "autograd_compiler.passes", "autograd_compiler.lower")
    imported = f"import sys; print([name for name in {heavy} if name in sys.modules])"
    assert run_python(f"{GRADIENT}\n{imported}") == "6.0\n[]"
    assert compiler.runs == runs


def test_the_key_covers_the_source_flags_compiler_and_version(folder, compiler, monkeypatch):
    assert (answer(), answer(), len(compiler.runs)) == (7, 7, 1)
    assert answer(SEVEN.replace("7", "8")) == 8
    changes = [
        lambda: answer(flags=("-O0",)),
        lambda: compiler.install("# upgraded"),
        lambda: monkeypatch.setenv("CC", f"{shlex.quote(str(compiler.path))} -g"),
        lambda: monkeypatch.setattr(cache, "_package_checksum", lambda: b"next version"),
    ]
    for runs, change in enumerate(changes, 3):
        change()
        assert (answer(), len(compiler.runs)) == (7, runs)


def test_the_key_covers_the_target_tuning_and_type(folder):
    def libraries():
        return sum(b"ac_entry" in path.read_bytes() for path in entries(folder))

    for options, x in [
        ({}, 1.0),
        ({}, np.float32(1)),
        ({"tuned": False}, 1.0),
        ({"target": "generic"}, 1.0),
    ]:
        before = libraries()
        assert ac.kernel("y = x + 1", **options)(x) == 2
        assert libraries() == before + 1


def test_the_key_covers_the_cpu(folder, monkeypatch):
    """Machines may share a home folder, and `native` code has no fallback for a lesser one."""

    def compiles():
        before = len(entries(folder))
        assert ac.kernel("y = x + 1")(1.0) == 2
        return len(entries(folder)) > before

    assert compiles() and not compiles()
    other = replace(target.TARGETS["generic"], l1_bytes=1024)
    monkeypatch.setattr(target, "_native", lambda: other)
    assert compiles() and not compiles()
    monkeypatch.setattr(platform, "machine", lambda: "another")
    assert compiles()


def test_the_version_is_that_of_the_packages_files(tmp_path, monkeypatch):
    source = tmp_path / "package" / "emit" / "vectors.c"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package" / "runtime" / "cache.py"))
    checksums = []
    for text in ("old", "new", "old"):
        source.write_text(text)
        checksums.append(cache._package_checksum.__wrapped__())
    assert checksums[0] == checksums[2] != checksums[1]


def test_a_folder_of_another_user_is_not_trusted(folder, monkeypatch):
    assert cache.store("a", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.fetch("a") is None and not cache.store("b", b"code")


def test_the_cache_is_private(folder):
    answer()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    key = cache.key_of("planted")
    assert cache.store(key, b"code")
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.fetch(key) is None
        assert answer() == 7


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:900], bytes.swapcase])
def test_a_damaged_entry_is_made_again(folder, damage):
    with shared_library(SEVEN) as path:
        path.write_bytes(damage(path.read_bytes()))
    assert answer() == 7
    assert cache.fetch(path.name)


def test_a_cache_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    folder.parent.write_text("a file, so not even root can make a folder in it")
    assert ac.kernel("y = x + 5", tuned=False)(1) == 6


def test_a_read_only_cache_still_serves_what_it_holds(folder, compiler, monkeypatch):
    """Permissions would not stop root, so each call that writes there is made to fail."""

    def refusing(real):
        def call(path, *arguments, **options):
            if Path(path).is_relative_to(folder):
                raise OSError(errno.EROFS, "Read-only file system")
            return real(path, *arguments, **options)

        return call

    answer()
    before = entries(folder)
    for owner, name in ((os, "utime"), (os, "mkdir"), (Path, "unlink"), (Path, "write_bytes")):
        monkeypatch.setattr(owner, name, refusing(getattr(owner, name)))
    assert (answer(), len(compiler.runs)) == (7, 1)
    assert answer(SEVEN.replace("7", "8")) == 8 and entries(folder) == before


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert answer() == 7
    assert entries(folder) == []


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 16 * 3500)
    keys = [f"a{n}" for n in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.store(key, bytes(1000))
        os.utime(cache.path_of(key), (age + 10, age + 10))
    abandoned = cache.path_of(keys[0]).with_name(".killed.tmp")
    abandoned.write_bytes(b"half")
    os.utime(abandoned, (0, 0))
    cache.fetch(keys[0])
    cache.store(keys[3], bytes(1000))
    assert sorted(path.name for path in entries(folder)) == ["a0", "a2", "a3"]


def test_processes_race_for_an_empty_cache(folder):
    processes = [start_python(GRADIENT) for _ in range(3)]
    assert [output_of(process) for process in processes] == ["6.0"] * 3
    assert all(cache.fetch(path.name) for path in entries(folder))


def test_a_process_killed_while_it_writes_spoils_nothing(folder):
    killed = start_python(
        f"""
        import os, signal
        from autograd_compiler.runtime.toolchain import shared_library
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
        shared_library("{SEVEN}").__enter__()
    """,
        TMPDIR=folder.parents[1],
    )
    killed.communicate()
    assert killed.returncode < 0 and len(entries(folder)) == 1
    assert answer() == 7


def test_a_toolchain_without_openmp(folder, compiler):
    compiler.install('case "$*" in *-fopenmp*) echo "unsupported option" >&2; exit 1;; esac')
    assert ac.kernel("Y[i] = exp(X[i])")(np.zeros(1 << 20)).sum() == 1 << 20
    assert any("-fopenmp" in run for run in compiler.runs)


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast"])
def test_fast_math_in_cc_is_overruled(flag):
    """It would also link in code that makes the whole process flush subnormals to zero."""
    script = """
        y = ac.kernel("Y[i] = exp(X[i])")(np.full(16, 1.5, np.float32))
        print(np.allclose(y, np.exp(1.5)), np.float32(1e-45) * 2 > 0)
    """
    assert run_python(script, CC=f"{os.environ.get('CC', 'cc')} {flag}") == "True True"


def test_a_missing_compiler_is_said_briefly(folder, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(ac.ToolchainError) as caught:
        ac.kernel("y = x")(1)
    assert str(caught.value).splitlines() == [
        "cannot find the C compiler `no-such-cc`",
        "help: install GCC or Clang, or set CC to the compiler's path",
    ]


def test_a_compiler_that_fails_is_quoted_and_nothing_is_cached(folder, compiler):
    compiler.install("echo out of inodes >&2; exit 3")
    with pytest.raises(ac.ToolchainError, match=r"exit status 3\)\nout of inodes"):
        answer()
    assert entries(folder) == []
