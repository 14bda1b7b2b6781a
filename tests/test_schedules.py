"""What the scheduler promises of a schedule's shape and memory. Values are tested elsewhere."""

import re
from math import prod

import pytest

from autograd_compiler import pipeline
from autograd_compiler.ir.expr import Constraint
from autograd_compiler.ir.node import walk
from autograd_compiler.lower.workspace import plan_workspace
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.schedule.plan import Branch, Loop, Nest, nests
from autograd_compiler.syntax import read_program
from autograd_compiler.target import TARGETS

OPTIONS = Options("float", TARGETS["avx512"])


def schedule_of(text, outputs=None, with_gradients=False):
    program = read_program(text, outputs=outputs)
    if with_gradients:
        program = gradient(program, (), with_value=True)
    return pipeline.scheduled(pipeline.optimised_program(program, OPTIONS), OPTIONS)


def workspace_elements(schedule):
    workspace = plan_workspace(schedule, "float")
    return (workspace.shared_bytes + workspace.private_bytes).value // 4


def fast_nests(steps):
    """Leaves out the plain loops that run only when an operand is not finite."""
    for step in steps:
        if isinstance(step, Nest):
            yield step
        else:
            yield from fast_nests(step.then if isinstance(step, Branch) else step.steps)


def summing(schedule):
    return [nest for nest in fast_nests(schedule.steps) if len(nest.ranges) > len(nest.axes) > 0]


def test_products_that_share_an_operand_read_it_once():
    text = "q[n] = X<4000,500>[n,i] * a[i]; k[n] = X[n,i] * b[i]; v[n] = X[n,i] * c[i]"
    schedule = schedule_of(text, outputs=["q", "k", "v"])
    reads = [r for nest in nests(schedule.steps) for r in nest.reads if r.tensor.name == "X"]
    assert len(reads) == 1


def test_temporaries_that_are_never_live_together_share_their_memory():
    layers = "".join(f"H{n + 1}[i,j] = tanh(sum[k](H{n}[k,i] * W[k,j]));" for n in range(1, 9))
    schedule = schedule_of(f"H1[i,j] = tanh(sum[k](X<64,64>[k,i] * W<64,64>[k,j])); {layers}")
    assert len(schedule.tensors) >= 8
    assert workspace_elements(schedule) == 2 * 64 * 64


def test_a_softmax_and_its_gradient_keep_only_a_few_rows():
    schedule = schedule_of("Y = softmax(X<3001,997>)", with_gradients=True)
    assert workspace_elements(schedule) < 10 * 997
    assert [bool(step.parallel) for step in schedule.steps] == [True]


def test_a_forward_scan_keeps_only_the_steps_that_it_needs():
    text = """scan t { H[t,d] = tanh(X<9000,40>[t,d] + pad(H[t-1,d], 0.0) - pad(H[t-2,d], 0.0)); }
              Y[d] = H[8999,d]"""
    assert workspace_elements(schedule_of(text)) <= 4 * 40


def test_a_recurrence_starts_its_threads_once():
    recurrent = "sum[i](pad(H[t-1,n,i], 0.0) * W<64,64>[i,o])"
    text = f"scan t {{ H[t,n,o] = tanh(X<50,96,64>[t,n,o] + {recurrent}); }}"

    def threads_inside_time(steps, in_time):
        loops = [step for step in steps if isinstance(step, Loop)]
        return any(
            (in_time and loop.parallel)
            or threads_inside_time(loop.steps, in_time or loop.axes[0].name == "t")
            for loop in loops
        )

    schedule = schedule_of(text, with_gradients=True)
    assert "threads" in schedule.techniques
    assert not threads_inside_time(schedule.steps, False)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_the_gradient_of_a_strided_convolution_tests_nothing_in_its_sum(stride):
    read = f"pad(X<3,24,600>[n, c, {stride}*p + r - 2], 0.0)"
    text = f"Y<3,40,{600 // stride}>[n,k,p] = {read} * F<40,24,5>[k,c,r]"
    sums = summing(schedule_of(text, with_gradients=True))
    (dx,) = [nest for nest in sums if nest.writes[0].tensor.name.startswith("dX")]
    assert not any(isinstance(node, Constraint) for node in walk(dx.stores[0].value))


@pytest.mark.parametrize(
    "body", ["sum[k]({} * {})", "sum[k](abs({} - {}))", "max[k]({} + {})", "prod[k](1 + {} * {})"]
)
@pytest.mark.parametrize("left", ["A<211,223>[i,k]", "A<223,211>[k,i]"])
@pytest.mark.parametrize("right", ["B<223,199>[k,j]", "B<199,223>[j,k]"])
def test_any_body_in_any_layout_gets_a_register_tile(body, left, right):
    nest = summing(schedule_of(f"C[i,j] = {body.format(left, right)}"))[0]
    assert nest.tile.lanes == 16
    assert prod(nest.tile.counts.values()) >= 8 * 16


def test_names_do_not_change_the_schedule():
    def tiles(text):
        schedule = schedule_of(text, with_gradients=True)
        return [sorted(nest.tile.counts.values()) for nest in nests(schedule.steps)]

    assert tiles("C[i,j] = A<301,203>[i,k] * B<203,97>[k,j]") == tiles(
        "out[z,a] = left<301,203>[z,m] * Right<203,97>[m,a]"
    )


def test_a_tiny_kernel_starts_no_threads():
    assert "threads" not in schedule_of("C[i,j] = A<16,32>[i,k] * B<32,32>[k,j]").techniques


@pytest.mark.parametrize("tuned", [False, True])
def test_a_sum_in_the_branch_not_taken_is_not_run(tuned):
    text = "Y<40,50>[i,j] = select(i == j, sum[k](exp(X<70>[k] * A<40,50>[i,j])), 0)"
    source = pipeline.generate(read_program(text), Options(tuned=tuned)).source
    loops = re.findall(r"^( *)if \(.*\{\n(?:\1 .*\n)*?\1 +for \(int64_t k", source, re.MULTILINE)
    assert len(loops) >= 1
    assert len(loops) == len(re.findall(r"for \(int64_t k(?:_tile)? =", source))


def test_the_c_keeps_the_names_and_statements():
    text = "total[row] = weights<64,48>[row,col] * signal[col]"
    source = pipeline.generate(read_program(text), Options()).source
    assert "// total[row] = weights[row,col]*signal[col];" in source
    assert "const float *weights, const float *signal, float *total" in source
    assert max(map(len, source.splitlines())) <= 120


def test_unknown_sizes_lean_to_the_contiguous_axis():
    text = "Y<N,C,H,W>[n,c,p,q] = pad(X<N,C,H,W>[n,c,p+r-2,q+s-2], 0.0) * F[c,r,s]"
    sums = summing(schedule_of(text, with_gradients=True))
    assert {nest.tile.vector for nest in sums} <= {"q", "w"}
