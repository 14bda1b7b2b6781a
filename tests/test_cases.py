"""Case files: the interface that they fix, the forms that they come in, and their faults."""

import json
import os
import random

import pytest

import autograd_compiler as ac
from autograd_compiler.cases import build_case, document, find_cases, read_case, read_cases
from autograd_compiler.emit.text import comment
from autograd_compiler.errors import CaseError, LimitError
from autograd_compiler.options import Options
from autograd_compiler.target import TARGETS

PRODUCT = {
    "name": "product",
    "ins": ["A", "B"],
    "outs": ["C"],
    "data_type": "float",
    "kernel": "C<M,N>[i,j] = A[i,j] * B[i,j];  # größe, 大小, 😀",
    "grad_to": ["A"],
}
PLAIN = Options(target=TARGETS["generic"], tuned=False)


def case_text(**changes):
    fields = {key: value for key, value in (PRODUCT | changes).items() if value is not None}
    return json.dumps(fields, indent=2, ensure_ascii=False)


@pytest.fixture
def write(tmp_path):
    def write(text=None, file="case.json", **changes):
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        text = case_text(**changes) if text is None else text
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def refusal(path):
    with pytest.raises(ac.Error) as caught:
        read_case(path)
    assert str(path) in str(caught.value)
    return caught.value


def underlined(error):
    return [span.text[span.start : span.stop] for span, _ in error.labels]


@pytest.mark.parametrize(
    ("ins", "outs", "kernel", "grad_to", "parameters"),
    [
        ("", "A", "A<4>[i] = 2;", None, "A"),
        ("B", "A", "A<4>[i] = 2 * B[i];", "", "B A"),
        ("C B", "A", "A<4>[i] = B[i] * C[i];", None, "C B A"),
        ("B", "A", "A<4>[i] = A[i] + B[i];", None, "B A"),
        ("A B", "A", "A<4>[i] = A[i] + B[i];", None, "A B"),
        ("A B", "A", "A<4>[i] = B[i];", None, "A B"),
        ("X s", "Q P", "P<4>[i] = s * X[i]; Q[i] = P[i] + 1;", None, "X s Q P"),
        ("A B", "C", "C<4>[i] = A[i] * B[i];", "A", "B dC dA"),
        ("B A", "C", "C<4>[i] = A[i] * B[i];", "A B", "B A dC dA dB"),
        ("A", "Q P", "P<4>[i] = 2 * A[i]; Q<4>[i] = A[i];", "A", "dQ dP dA"),
        ("B", "A", "A<4>[i] = A[i] * B[i];", "B A", "B A dA dB"),
        ("A dA", "C", "C<4>[i] = A[i] * dA[i];", "A", "dA dC ddA"),
        ("E ids", "Y", "Y<4>[n] = E<9>[ids[n]];", "E", "ids dY dE"),
    ],
)
def test_parameter_order(write, ins, outs, kernel, grad_to, parameters):
    grad_to = None if grad_to is None else grad_to.split()
    case = read_case(write(ins=ins.split(), outs=outs.split(), kernel=kernel, grad_to=grad_to))
    assert case.parameters == tuple(parameters.split())


def test_sizes_are_bound_and_the_rest_stay_open(write):
    case = read_case(write(sizes={"M": 3.0}, ranges={"B": [0.1, 10], "dC": [1, 1]}))
    assert case.program.sizes == case.forward.sizes == ("N",)
    assert case.program.outputs[0].shape[0].value == 3
    assert case.ranges == {"B": (0.1, 10.0), "dC": (1.0, 1.0)}


def test_named_sizes_come_first_then_the_others_by_input_and_axis(write):
    case = read_case(write(ins=["B", "A"], kernel="C<Q,P>[i,j] = A[i,k] * B[m,j,l];", grad_to=None))
    b, a = ([extent.atom.name for extent in tensor.shape] for tensor in case.program.inputs)
    assert case.program.sizes == ("Q", "P", b[0], b[2], a[1])


def test_a_comment_ends_with_its_line_of_the_list(write):
    lines = ["T[i] = A[i] * B[i];  # first", "C[i] = T[i] + 1;"]
    assert read_case(write(kernel=lines)).parameters == ("B", "dC", "dA")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(write, encoding, newline):
    data = case_text().replace("\n", newline).encode(encoding, errors="replace")
    case, expected = read_case(write(data, "a b/Case.JSON")), read_case(write())
    assert (case.name, case.program.statements) == ("product", expected.program.statements)


@pytest.mark.parametrize(
    ("changes", "place", "words"),
    [
        ({"grad_to": None, "gradto": ["A"]}, '"gradto"', "did you mean `grad_to`?"),
        ({"name": None, "Name": "f"}, '"Name"', "did you mean `name`?"),
        ({"kernel": None}, "{", "lacks `kernel`"),
        ({"data_type": "half"}, '"half"', "no data type `half`"),
        ({"name": "../up"}, '"../up"', "not a C identifier"),
        ({"name": "f\n"}, '"f\\n"', "not a C identifier"),
        ({"name": "é"}, '"é"', "not a C identifier"),
        ({"name": "class"}, '"class"', "is taken"),
        ({"name": "expf"}, '"expf"', "is taken"),
        ({"name": "f" * 300}, f'"{"f" * 300}"', "longer than"),
        ({"name": 7}, "7", "must be a string"),
        ({"ins": "A"}, '"A"', "must be a list"),
        ({"ins": ["A", "B", "A"]}, '"A"', "twice"),
        ({"ins": ["A", "b"]}, '"b"', "did you mean `B`?"),
        ({"ins": ["A"]}, "[", 'write "ins": ["A", "B"]'),
        ({"outs": []}, "[", "is empty"),
        ({"outs": ["Z"]}, "C<M,N>[i,j] = A[i,j] * B[i,j]", "`Z`"),
        ({"outs": ["A"], "kernel": "A[i,j] = A[j,i] * B[i,j];"}, '"A"', "written as A<I,J>"),
        ({"grad_to": ["C"]}, '"C"', "not an input"),
        ({"kernel": "C<4>[i] = B<9>[A[i]];"}, '"A"', "holds integers"),
        ({"kernel": ["C[i] = A[i] * B[i];", 3]}, "3", "list of lines"),
        ({"sizes": {"K": 2}}, '"K"', "no size `K`"),
        ({"sizes": {"M": 2.5}}, "2.5", "whole number"),
        ({"sizes": {"M": True}}, "true", "whole number"),
        ({"sizes": {"M": -1}}, "-1", "whole number"),
        ({"ranges": {"Z": [0, 1]}}, '"Z"', "no input `Z`"),
        ({"ranges": {"A": [1, 0]}}, "[", "the lower first"),
        ({"ranges": {"A": [0, float("nan")]}}, "[", "finite"),
    ],
)
def test_a_fault_in_the_keys_is_named_and_pointed_at(write, changes, place, words):
    error = refusal(write(**changes))
    assert underlined(error) == [place]
    assert words in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("[]", "one JSON object"),
        ('{"name": "f",}', "remove the comma"),
        ("{'name': 'f'}", "double quotes"),
        ('{"name": "f"  // why\n}', "no comments"),
        ('{"kernel": "A = 1;\nB = 2;"}', "list of lines"),
        ('{"name": "f", "n\\u0061me": "g"}', "is repeated"),
        ('{"sizes": {"M": 1, "M": 2}}', "is repeated"),
    ],
)
def test_bad_json(write, text, words):
    assert words in str(refusal(write(text)))


@pytest.mark.parametrize("ascii_only", [False, True])
def test_a_fault_in_the_kernel_is_pointed_at_in_the_file(write, ascii_only):
    lines = ['# "quoted" 😀 \\ é', "T[i] = A[i];\n\tC[i] = tanhh(T[i]) * B[i];"]
    text = json.dumps(PRODUCT | {"kernel": lines}, indent=2, ensure_ascii=ascii_only)
    span, _ = refusal(write(text)).labels[0]
    assert (span.text, span.start) == (text, text.index("tanhh"))


@pytest.mark.parametrize(
    "text",
    ["[" * 100_000, "[" + "1," * 300_000 + "1]", " " * (document.MAX_FILE_BYTES + 1)],
    ids=len,
)
def test_limits(write, text):
    assert isinstance(refusal(write(text)), LimitError)


def test_folders_give_their_own_cases_once_in_natural_order(write, tmp_path):
    for file in ("c10.json", "c2.JSON", "._c2.json", "notes.txt", "inner.json/c1.json"):
        write(file=file)
    found = find_cases([tmp_path, tmp_path / "inner.json" / ".." / "c10.json"])
    assert [path.name for path in found] == ["c2.JSON", "c10.json"]


def test_one_bad_case_does_not_stop_the_rest(write, tmp_path):
    write(file="1.json"), write("{", "2.json"), write(file="3.json", name="Product")
    write(file="4.json", name="other")
    (tmp_path / "empty").mkdir()
    empty, first, broken, twin, last = (c for _, c in read_cases([tmp_path / "empty", tmp_path]))
    assert (first.name, last.name) == ("product", "other")
    assert "empty has no case files" in str(empty) and "2.json" in str(broken)
    assert "1.json" in str(twin) and "3.json" in str(twin)


def test_files_are_untouched_unless_they_change(write, tmp_path):
    built = build_case(read_case(write()), PLAIN, tmp_path / "new" / "folder")
    assert [path.name for path in built.files] == ["product.c", "product.h"]
    for path in built.files:
        os.utime(path, (1, 1))
    assert not build_case(read_case(write()), PLAIN, built.files[0].parent).changed
    assert [path.stat().st_mtime for path in built.files] == [1, 1]
    rebuilt = build_case(read_case(write(grad_to=["B"])), PLAIN, built.files[0].parent)
    assert (
        rebuilt.changed and built.files[0].read_text() == rebuilt.code.source != built.code.source
    )


@pytest.mark.parametrize("file", ["product.c", "product.h"])
def test_a_file_of_the_users_is_replaced_only_by_force(write, tmp_path, file):
    case, theirs = read_case(write()), write("int mine;\n", f"out/{file}")
    with pytest.raises(CaseError, match="--force"):
        build_case(case, PLAIN, theirs.parent)
    assert list(theirs.parent.iterdir()) == [theirs] and theirs.read_text() == "int mine;\n"
    build_case(case, PLAIN, theirs.parent, force=True)
    assert "product" in theirs.read_text()


def test_an_empty_file_is_replaced(write):
    empty = write("", "out/product.c")
    assert build_case(read_case(write()), PLAIN, empty.parent).code.source == empty.read_text()


def test_a_failed_write_leaves_neither_file(write, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "product.h").symlink_to(tmp_path / "nowhere" / "product.h")
    with pytest.raises(CaseError, match="cannot write"):
        build_case(read_case(write()), PLAIN, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["product.h"]


def test_comments_in_a_kernel_stay_text(write, tmp_path):
    kernel = "C[i] = A[i] * # */ #error escaped \\\n B[i];  # \ud800 ??/"
    code = build_case(
        read_case(write(json.dumps(PRODUCT | {"kernel": kernel}))), PLAIN, tmp_path
    ).code
    assert "*/ #error" not in code.source + code.header
    # Comments are dropped by the parser. Any text that does get there can neither end nor go on.
    assert comment("a \\\nb ??/\rc\0") == ["// a", "// b  ?/", "// c"]


JUNK = [None, True, -1, 0, 2**70, 1e999, "", "A", "C", "dC", "\0", "\ud800", [], [[]], ["A"], {}]
JUNK += [
    {"M": 0},
    {"M": 2**62, "N": 2**62},
    {"A": [0, 1]},
    {"A": [-1e308, 10**99]},
    ["A", "B", "C"],
]
SPLICES = [bytes([byte]) for byte in b'{}[]<>,:;"\\ \n01AMij*/-#\0\xff'] + [b"9" * 5000, b"\\u"]


def mutant(rng):
    """The product case with some values swapped for junk, or some bytes changed."""
    if rng.random() < 0.4:
        keys = rng.sample([*PRODUCT, "sizes", "ranges"], rng.randint(1, 2))
        return json.dumps(PRODUCT | {key: rng.choice(JUNK) for key in keys}).encode()
    data = bytearray(case_text(sizes={"M": 4}).encode(rng.choice(["utf-8"] * 4 + ["utf-16"])))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.randint(0, 3)] = rng.choice([b"", *SPLICES])
    return bytes(data)


def test_any_file_gives_a_case_or_an_error_that_names_it(write):
    """Set FUZZ_CASES for a longer run."""
    outcomes = set()
    for seed in range(int(os.environ.get("FUZZ_CASES", 1500))):
        path = write(mutant(random.Random(seed)))
        try:
            outcomes.add(type(read_case(path)).__name__)
        except ac.Error as error:
            assert str(path) in str(error), seed
            outcomes.add(type(error).__name__)
    assert outcomes >= {"Case", "CaseError", "ProgramError"}
