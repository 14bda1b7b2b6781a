"""The wheel has all that the compiler needs, and CMake builds with it or from a checkout."""

import json
import os
import platform
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command, succeeds=True, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


def generated(build):
    """Builds, and gives the names of the functions that were generated again."""
    lines = run("cmake", "--build", build, "--parallel", "2").splitlines()
    return sorted(line.split()[-1] for line in lines if "] Generating " in line)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def write_case(path, name, factor=2):
    kernel = f"Y<3>[i] = {factor} * X[i];"
    fields = {"name": name, "ins": ["X"], "outs": ["Y"], "data_type": "float", "kernel": kernel}
    path.write_text(json.dumps(fields), encoding="utf-16")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command of a new environment that has our wheel, and borrows this one's libraries."""
    prefix = tmp_path_factory.mktemp("environment")
    venv.create(prefix, symlinks=True)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", prefix, cwd=ROOT)
    (wheel,) = prefix.glob("*.whl")
    pip = (sys.executable, "-m", "pip", "--python", prefix / "bin" / "python")
    run(*pip, "install", "--no-deps", "--no-index", wheel)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return prefix / "bin" / "autograd-compiler"


def configure(installed, source, build, *options, **expectation):
    package = run(installed, "--cmake-dir").strip()
    assert package.startswith(str(installed.parents[1].resolve()))
    call = ("cmake", "-S", source, "-B", build, f"-DAutogradCompiler_DIR={package}", *options)
    return run(*call, **expectation)


@pytest.fixture
def project(tmp_path):
    """A C++ project with a folder of cases, whose program exits with what `scale` makes of 1."""
    source = tmp_path / "my [old] project"
    (source / "cases").mkdir(parents=True)
    write_case(source / "cases" / "first case.JSON", "scale")
    (source / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(user LANGUAGES CXX)
        find_package(AutogradCompiler REQUIRED)
        autograd_add_library(kernels CASES cases ${OPTIONS})
        add_executable(user main.cc)
        target_link_libraries(user PRIVATE kernels)
    """)
    (source / "main.cc").write_text("""
        #if __has_include("scale.h")
        #include "scale.h"
        #else
        void scale(float (&X)[3], float (&Y)[3]);
        #endif
        int main() { float x[3] = {1, 1, 1}, y[3]; scale(x, y); return y[2]; }
    """)
    return source


def test_the_wheel_works_outside_the_checkout(installed, tmp_path):
    kernel = {"kernel": "Y = dense(X, W, b);", "ins": ["X", "W", "b"], "grad_to": ["W"]}
    fields = {"name": "layer", "outs": ["Y"], "data_type": "float"} | kernel
    (tmp_path / "layer.json").write_text(json.dumps(fields))
    assert run(installed, "check", ".", cwd=tmp_path).endswith("1/1 cases passed\n")


@needs_cmake
def test_the_c_example_fits_its_model(installed, tmp_path):
    configure(installed, ROOT / "examples" / "c_fit", tmp_path, "-DCMAKE_C_FLAGS=-Wall -Werror")
    assert generated(tmp_path) == ["wave_gradient", "wave_loss"]
    output = run(tmp_path / "c_fit", env={})
    assert output.startswith("amplitude 2.0000, decay 0.5000, frequency 3.0000")


@needs_cmake
def test_only_what_changed_is_generated_again(installed, project, tmp_path):
    build, first, second = tmp_path / "my build", *project.glob("cases/*"), project / "cases/b.json"
    configure(installed, project, build, "-DOPTIONS=SHARED")
    assert generated(build) == ["scale"] and subprocess.run(build / "user").returncode == 2
    assert generated(build) == []

    write_case(second, "added")
    assert generated(build) == ["added"]
    write_case(first, "scale", factor=5)
    write_case(second, "renamed")
    assert generated(build) == ["renamed", "scale"]
    assert subprocess.run(build / "user").returncode == 5

    second.unlink()
    next(installed.parents[1].rglob("autograd_compiler/pipeline.py")).touch()
    assert generated(build) == ["scale"]
    assert generated(build) == []


@needs_cmake
def test_arrays_by_reference(installed, project, tmp_path):
    configure(installed, project, tmp_path / "build", "-DOPTIONS=LANGUAGE;CXX;NO_THREADS")
    assert generated(tmp_path / "build") == ["scale"]
    assert subprocess.run(tmp_path / "build" / "user").returncode == 2


@needs_cmake
@pytest.mark.parametrize(
    ("options", "target"),
    [([], "native"), ([f"-DCMAKE_SYSTEM_NAME={platform.system()}"], "generic")],
    ids=["host", "cross"],
)
def test_it_is_tuned_for_the_host_unless_cross_compiling(installed, tmp_path, options, target):
    fast_math = "-DCMAKE_C_FLAGS=-O0 -ffast-math"
    options = ["-GUnix Makefiles", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1", fast_math, *options]
    log = configure(installed, ROOT / "examples" / "c_fit", tmp_path, *options)
    assert f"--target {target}" in (tmp_path / "CMakeFiles/wave_kernels.dir/build.make").read_text()
    command = json.loads((tmp_path / "compile_commands.json").read_text())[0]["command"]
    assert command.index("-O0 -ffast-math") < command.index("-O2 -fno-fast-math")
    assert ("-fopenmp" in command) != ("OpenMP was not found" in log)


@needs_cmake
def test_arrays_by_reference_need_a_project_with_cxx(installed, project, tmp_path):
    lists = project / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("LANGUAGES CXX", "LANGUAGES C"))
    log = configure(installed, project, tmp_path / "b", "-DOPTIONS=LANGUAGE;CXX", succeeds=False)
    assert "add CXX to the LANGUAGES" in log


@needs_cmake
def test_a_bad_case_stops_cmake_with_its_own_message(installed, project, tmp_path):
    write_case(project / "cases" / "bad.json", "bad", factor="tanhh(2)")
    log = configure(installed, project, tmp_path / "build", succeeds=False)
    assert "bad.json:1:" in log and "^^^^^" in log


@needs_cmake
def test_cmake_names_a_case_whose_header_hides_the_systems(installed, project, tmp_path):
    write_case(project / "cases" / "hiding.json", "limits")
    log = " ".join(configure(installed, project, tmp_path / "build").split())
    assert "hiding.json: its header hides" in log and "first case.JSON:" not in log


@needs_cmake
def test_a_checkout_builds_and_passes_ctest_and_stays_as_it_was(tmp_path):
    source, build = tmp_path / "checkout", tmp_path / "build"
    unwanted = shutil.ignore_patterns("__pycache__", "output")
    for folder in ("autograd_compiler", "grammar", "examples"):
        shutil.copytree(ROOT / folder, source / folder, ignore=unwanted)
    shutil.copy(ROOT / "CMakeLists.txt", source)
    (source / "cases").mkdir()
    shutil.copy(ROOT / "cases" / "case1.json", source / "cases")  # the harness's tests do all ten
    before = snapshot(source)

    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    run(
        "cmake",
        "-S",
        source,
        "-B",
        build,
        f"-DPython3_EXECUTABLE={sys.executable}",
        env=environment,
    )
    run("cmake", "--build", build, env=environment)
    assert "100% tests passed" in run("ctest", "--test-dir", build, env=environment)
    assert snapshot(source) == before

    (source / "grammar" / "kernel.lark").touch()
    assert len(generated(build)) == 3
