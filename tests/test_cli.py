"""The command line, as its users call it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler import pipeline
from autograd_compiler.cli import main
from autograd_compiler.cli.arguments import STAGES

MATMUL = "C<M,N>[i,j] = A[i,k] * B[k,j]"
CHAIN = "y[i] = A<50,50>[i,j] * B<50,50>[j,k] * C<50,50>[k,l] * x<50>[l]"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return status, out, err

    return run


def case(name, **changes):
    fields = {"name": name, "ins": ["A", "B"], "outs": ["C"], "data_type": "float"}
    fields |= {"kernel": MATMUL, "grad_to": ["A"]} | changes
    path = Path("my cases", f"{name}.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({key: value for key, value in fields.items() if value}))
    return path


def written(folder="kernels"):
    return sorted(path.name for path in Path(folder).glob("*"))


def test_build_goes_on_past_a_bad_case(run):
    case("a"), case("b", kernel="C[i] = A[i] * ;"), case("c")
    status, out, err = run("build", "my cases")
    assert status == 1 and written() == ["a.c", "a.h", "c.c", "c.h"]
    assert [line.split()[1] for line in out.splitlines()[::2]] == ["wrote", "wrote"]
    assert "my cases/b.json:1:" in err and "^" in err
    assert run("build", "my cases/a.json")[1].split()[:2] == ["a", "kept"]


def test_a_fault_in_the_compiler_fails_one_case_without_a_traceback(run, monkeypatch):
    def generate(program, options, real=pipeline.generate):
        return {}["planted"] if program.name == "a" else real(program, options)

    monkeypatch.setattr(pipeline, "generate", generate)
    status, _, err = run("build", case("a"), case("b"), "-O0")
    assert status == 1 and written() == ["b.c", "b.h"]
    assert "my cases/a.json: the compiler itself failed: KeyError" in err


def test_options_reach_the_code(run):
    path = case("f", sizes={"M": 64, "N": 64})
    variants = [[], ["--target", "generic"], ["-O0"], ["--target", "avx2"], ["--target", "avx512"]]
    sources = []
    for number, options in enumerate(variants):
        assert run("build", path, "-o", number, *options)[0] == 0
        sources.append(Path(str(number), "f.c").read_text())
    assert sources[0] == sources[1] and len(set(sources)) == 4


def test_force(run):
    Path("f.c").write_text("mine")
    assert run("build", case("f"), "-o", ".", "-O0")[0] == 1 and Path("f.c").read_text() == "mine"
    assert run("build", case("f"), "-o", ".", "-O0", "--force")[0] == 0
    assert "int f(" in Path("f.c").read_text()


def test_check_counts_unreadable_cases_and_empty_folders_as_failures(run):
    case("a"), case("b", data_type="half"), Path("empty").mkdir()
    status, out, err = run("check", "my cases", "empty")
    assert status == 1 and out.endswith("1/3 cases passed\n")
    assert "half" in err and "no case files" in err
    assert run("check", "my cases/a.json")[0] == 0


def test_a_missing_c_compiler_is_named(run, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    status, _, err = run("check", case("f"), "-O0")
    assert status == 1 and "no-such-compiler" in err and "itself failed" not in err


def test_bench(run):
    status, out, _ = run("bench", case("f", kernel="C<64>[i] = A[i] * B[i]"))
    assert status == 0 and re.match(r"f +[\d.]+ [nu]s +[\d.]+ GFLOP/s +[\d.]+ GB/s", out)
    assert not Path("kernels").exists()


def test_bench_refuses_tensors_past_its_memory(run):
    status, _, err = run("bench", case("f", sizes={"M": 10**5, "N": 10**5}))
    assert status == 1 and "`bench` stops at 3 GiB" in err


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cxx_links_against_a_program_that_declares_it(run):
    kernel = "A<2,3>[i,j] = A[i,j] + alpha<1> * B<3,2>[j,i];"
    path = case("f", ins=["B", "alpha"], outs=["A"], kernel=kernel, grad_to=None)
    assert run("build", path, "--lang", "c++")[0] == 0 and written() == ["f.cc"]
    Path("main.cc").write_text("""
        void f(float (&B)[3][2], float &alpha, float (&A)[2][3]);
        int main() {
            float B[3][2] = {{1, 2}, {3, 4}, {5, 6}}, alpha = 10, A[2][3] = {{0, 0, 0}, {0, 0, 7}};
            f(B, alpha, A);
            return A[1][2];
        }
    """)
    subprocess.run("g++ -std=c++11 -O2 -Wall -Werror main.cc kernels/f.cc", shell=True, check=True)
    assert subprocess.run("./a.out").returncode == 67


def test_cxx_needs_every_size(run):
    status, _, err = run("build", case("f"), "--lang", "c++")
    assert status == 1 and '"sizes"' in err and not Path("kernels").exists()


@pytest.mark.parametrize("stage", [None, "derived", "simplified", "optimised"])
def test_what_show_prints_is_the_gradient(run, stage):
    status, out, _ = run(
        "show", "-e", MATMUL, "--grad", "A,B", *(["--stage", stage] if stage else [])
    )
    a, b, dc = (np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4), np.ones((2, 4)))
    da, db = ac.kernel(out, tuned=False)(A=a, B=b, dC=dc)
    assert status == 0 and np.array_equal(da, dc @ b.T) and np.array_equal(db, a.T @ dc)


def test_show_a_case_as_it_is_or_with_other_gradients(run):
    assert "dA[i,k] = dC[i,j]*B[k,j]" in run("show", case("f"))[1].replace(" * ", "*")
    assert "dA" not in run("show", case("f"), "--grad", "B")[1]
    assert "tC" in run("show", case("f"), "--jvp", "B")[1]
    assert "dA" not in run("show", case("f"), "--stage", "forward")[1]


def test_show_counts_operations_before_and_after(run):
    out = run("show", "-e", CHAIN, "--stage", "optimised")[1]
    after, before = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", out.splitlines()[0]))
    assert 3 * 50**2 <= after < 50**3 and before >= 50**4


def test_show_every_stage(run):
    path = case("f")
    everything = run("show", path, "--stage", "all")[1]
    for stage in STAGES:
        assert f"# ---- {stage} ----\n{run('show', path, '--stage', stage)[1]}" in everything
    run("build", path)
    assert Path("kernels/f.c").read_text() in everything
    assert Path("kernels/f.h").read_text() in everything


def test_show_latex_sizes_and_type(run):
    assert "\\sum" in run("show", "-e", MATMUL, "--grad", "A", "--latex")[1]
    out = run("show", "-e", MATMUL, "--sizes", "M=7", "--dtype", "double", "--stage", "header")[1]
    assert "double *" in out and "int64_t N" in out and "int64_t M" not in out


@pytest.mark.parametrize(
    "arguments",
    [
        ["-e", ""],
        ["-e", "C[i] = A[i"],
        ["-e", MATMUL, "--grad", "Z"],
        ["-e", MATMUL, "--sizes", "Z=1"],
    ],
)
def test_a_bad_kernel_exits_with_1(run, arguments):
    status, out, err = run("show", *arguments)
    assert (status, out) == (1, "") and err.startswith("error: ") and "itself failed" not in err


@pytest.mark.parametrize(
    "call",
    [
        "",
        "compile .",
        "build",
        "build missing.json",
        "build . --target vax",
        "build . -O9",
        "show",
        "show . -e A=1",
        "show . --dtype int",
        "show . --sizes M",
        "show . --sizes M=1 --sizes M=2",
        "show . --grad A,",
        "show . --stage c --latex",
    ],
)
def test_a_wrong_call_exits_with_2(run, call):
    status, out, err = run(*call.split())
    assert (status, out) == (2, "") and "usage:" in err


def test_version_and_cmake_dir(run):
    assert re.fullmatch(r"autograd-compiler \d+\.\d+\S*\n", run("--version")[1])
    assert Path(run("--cmake-dir")[1].strip(), "AutogradCompilerConfig.cmake").is_file()


def test_help_imports_nothing_heavy():
    call = [sys.executable, "-X", "importtime", "-m", "autograd_compiler", "--help"]
    log = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in imported and not imported & {"islpy", "lark", "rich", "torch", "jax"}


def test_repeated_options_add_up(run):
    assert run("show", "-e", MATMUL, "--grad", "A", "--grad", "B") == run(
        "show", "-e", MATMUL, "--grad", "A,B"
    )
    assert "C<2,3>" in run("show", "-e", MATMUL, "--sizes", "M=2", "--sizes", "N=3")[1]


def test_paths_never_reach_a_shell_or_the_c(run, monkeypatch):
    odd = Path("a'\"; touch ran; $(touch ran) `touch ran` *", "\n#error escaped")
    odd.mkdir(parents=True)
    for variable in ("XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(odd.resolve()))
    monkeypatch.setattr("tempfile.tempdir", None)
    path = case("f").rename(odd / "$(touch ran).json")
    assert run("check", path, "-o", odd, "-O0")[0] == 0
    assert (odd / "f.c").exists() and not list(Path().rglob("ran"))


def test_a_kernel_in_place_of_a_path(run):
    status, _, err = run("show", MATMUL)
    assert status == 2 and "show -e TEXT" in err
