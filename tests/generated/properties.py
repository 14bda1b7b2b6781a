"""What must hold of every program. A seed fixes the program, its inputs, its targets and schedules.

The oracle is the reference's value and gradient of the program as written. Against it stand the
gradient program (raw, optimised, and printed and read back), its tangent program, and its C, plain
and tuned. For some seeds a derivative then takes the forward program's place, which tests second
derivatives in the same ways.
"""

import random
import signal
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from autograd_compiler.harness.golden import NUMPY_TYPES, Golden
from autograd_compiler.harness.reference import DataFault, evaluate
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.harness.sizes import work
from autograd_compiler.ir.printer import print_program
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.batch import batch
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.split import split
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.optimiser.simplify import simplify
from autograd_compiler.status import Status
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import target_named

from .expressions import AROUND_TILES
from .native import Call, Unit, run_units
from .programs import write_program

OTHER_SIZES = (0, 0, 1, 1, 2, 3, 5, 11, *AROUND_TILES)
MOST_WORK = 1_000_000  # operations, and elements, at other sizes
SECOND_ORDER_WORK = 50_000
MOST_SECONDS = 60  # of CPU for one step, past which a pass is taken to be looping


class Broken(Exception):
    """A property does not hold."""


@dataclass
class Draw:
    sizes: dict
    arrays: list  # the subject's inputs, then its outputs' gradients
    golden: Golden | None = None  # None where only the status can be judged
    status: Status | None = Status.OK  # None where the data is at fault, which dead code may hide


@dataclass
class Report:
    failures: dict = field(default_factory=dict)  # by seed
    counts: Counter = field(default_factory=Counter)

    def absorb(self, other):
        self.failures |= other.failures
        self.counts += other.counts


@contextmanager
def cpu_limit(seconds):
    def give_up(number, frame):
        raise TimeoutError(f"still in {frame.f_code.co_name} after {seconds} s")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def check_seeds(seeds, toolchain, reference_too=True, write=write_program):
    report, trials = Report(), []

    def attempt(trial, step):
        try:
            with cpu_limit(MOST_SECONDS):
                step()
            return True
        except Exception as fault:
            frame = traceback.extract_tb(fault.__traceback__)[-1]
            place = f"{type(fault).__name__} at {frame.filename.rpartition('/')[2]}:{frame.lineno}"
            cause = str(fault) if isinstance(fault, Broken) else f"{place}: {str(fault)[:400]}"
            report.failures[trial.seed] = f"{trial.describe()}\n=> {trial.stage}: {cause}"
            return False

    for seed in seeds:
        trial = Trial(seed, toolchain, report.counts, write)
        steps = [trial.prepare, *[trial.check_programs] * reference_too, trial.generate_code]
        if all(attempt(trial, step) for step in steps):
            trials.append(trial)
    if trials:
        run_units([unit for trial in trials for unit in trial.units.values()], toolchain, (1, 3))
    for trial in trials:
        attempt(trial, trial.check_code)
    return report


class Trial:
    def __init__(self, seed, toolchain, counts, write=write_program):
        self.seed, self.toolchain, self.counts = seed, toolchain, counts
        self.sample = write(seed)
        self.dice, self.noise = random.Random(f"trial {seed}"), np.random.default_rng(seed)
        self.dtype, self.integer_data = self.sample.dtype, self.sample.dtype == "int"
        self.stage, self.history, self.units = "reading", [], {}

    def describe(self):
        facts = [self.dtype, f"outputs {','.join(self.sample.outputs)}", *self.history]
        return f"seed {self.seed} ({'; '.join(facts)})\n{self.sample.text}"

    def prepare(self):
        """Chooses the subject and what to differentiate it by, and draws its inputs."""
        self.subject = read_program(
            self.sample.text, outputs=self.sample.outputs, integer_data=self.integer_data
        )
        self.derive()
        small = work(self.derived, self.sample.sizes) < SECOND_ORDER_WORK
        if self.wrt and small and len(self.derived.statements) < 12 and self.dice.random() < 0.3:
            if self.dice.random() < 0.3:
                self.history[-1] = f"jvp {','.join(self.wrt)}"
                self.derived = tangent(self.subject, tuple(self.wrt))
            self.subject = self.derived
            self.derive()
            self.counts["second derivatives"] += 1
        self.stage = "reference"
        self.draws = [self.draw(self.sample.sizes)]
        if self.subject.sizes:
            self.draws += [self.draw(sizes) for sizes in self.other_sizes()]
        self.counts["programs"] += 1
        self.counts["programs with no golden value"] += not any(d.golden for d in self.draws)
        for word in ("scan", "def"):
            self.counts[word] += f"{word} " in self.sample.text

    def derive(self):
        self.stage = "gradient"
        reals = [tensor.name for tensor in self.subject.inputs if not tensor.integer]
        self.wrt = [name for name in reals if self.dice.random() < 0.8] or reals
        self.wrt = [] if self.integer_data else self.wrt
        self.history.append(f"grad {','.join(self.wrt)}")
        self.derived = self.subject
        if self.wrt:
            self.derived = gradient(self.subject, tuple(self.wrt), with_value=True)

    def other_sizes(self):
        found = []
        for _ in range(12):
            changes = {n: self.dice.choice(OTHER_SIZES) for n in self.sample.sizes}
            sizes = {n: self.dice.choice([v, changes[n]]) for n, v in self.sample.sizes.items()}
            if not found:
                sizes[self.dice.choice(list(sizes))] = self.dice.choice([0, 0, 1])
            allowed = all(eval(extent, {}, sizes) for extent in self.sample.nonzero)
            if len(found) < 2 and allowed and self.is_small(sizes):
                found.append(sizes)
        return found

    def is_small(self, sizes):
        shapes = (tensor.shape for tensor in self.subject.inputs)
        elements = sum(prod(measure(extent, sizes) for extent in shape) for shape in shapes)
        return elements < MOST_WORK and work(self.subject, sizes) < MOST_WORK

    def draw(self, sizes):
        arrays = [self.random_array(tensor, sizes) for tensor in self.derived.inputs]
        if not all(measure(need.condition, sizes) for need in self.subject.requirements):
            return Draw(sizes, arrays, status=Status.BAD_SIZE)
        inputs, seeds = self.by_name(arrays)
        try:
            golden = Golden(self.subject, sizes, inputs, self.dtype, seeds, self.wrt, True)
        except DataFault:
            return Draw(sizes, arrays, status=None)
        usable = all(
            (np.abs(values) < (2e9 if self.integer_data else 1e30)).all()
            for values in golden.values
        )
        self.counts["calls at size 0"] += 0 in sizes.values()
        return Draw(sizes, arrays, golden if usable else None)

    def by_name(self, arrays):
        inputs = {t.name: array for t, array in zip(self.subject.inputs, arrays, strict=False)}
        reals = [tensor.name for tensor in self.subject.outputs if not tensor.integer]
        return inputs, dict(zip(reals, arrays[len(inputs) :], strict=False))

    def random_array(self, tensor, sizes):
        shape = [max(0, measure(extent, sizes)) for extent in tensor.shape]
        if tensor.integer:
            limit = eval(self.sample.limits[tensor.name], {}, sizes)
            return np.asarray(self.noise.integers(0, max(1, limit), shape))
        if self.integer_data:
            return np.asarray(self.noise.integers(-3, 4, shape), np.int32)
        return np.asarray(self.noise.uniform(-1.5, 1.5, shape), NUMPY_TYPES[self.dtype])

    def check_programs(self):
        """The properties that need no C."""
        draw, flag = self.draws[0], {"integer_data": self.integer_data}
        if not draw.golden:
            return
        self.compare("the gradient program", draw, self.evaluate(self.derived, draw))
        if self.seed % 4 == 0:  # tuned C tests the optimiser on every seed; this tests it alone
            self.stage = "optimised"
            self.compare(self.stage, draw, self.evaluate(optimise(self.derived, **flag), draw))
        self.stage = "print, then parse"
        text = print_program(simplify(self.derived, **flag))
        self.compare(self.stage, draw, self.evaluate(read_program(text, **flag), draw))
        if self.wrt:
            self.stage = "tangent"
            self.check_tangent(draw)
        if self.wrt and self.seed % 8 == 1:
            self.stage = "split for vjp"
            self.compare(self.stage, draw, self.in_two_calls(draw))
        if self.wrt and self.seed % 8 == 2:
            self.stage = "batched"
            self.compare(self.stage, draw, self.second_of_a_batch(draw))

    def in_two_calls(self, draw):
        forward, backward = split(self.subject, tuple(self.wrt))
        inputs, seeds = (list(part.values()) for part in self.by_name(draw.arrays))
        results = self.evaluate(forward, draw, inputs)
        known = dict(zip(forward.outputs, results, strict=True))
        saved = [known[tensor] for tensor in backward.inputs if tensor in known]
        gradients = self.evaluate(backward, draw, [*inputs, *saved, *seeds])
        return results[: len(self.subject.outputs)] + gradients

    def second_of_a_batch(self, draw):
        arrays = {t.name: array for t, array in zip(self.derived.inputs, draw.arrays, strict=True)}
        chosen = self.dice.sample(list(arrays), (len(arrays) + 1) // 2)
        arrays |= {name: np.stack([arrays[name] // 2, arrays[name]]) for name in chosen}
        program = batch(self.derived, chosen)
        results = evaluate(program, arrays, draw.sizes | {program.sizes[0]: 2})
        return [result[1, ...] for result in results.values()]

    def evaluate(self, program, draw, arrays=None):
        pairs = zip(program.inputs, arrays or draw.arrays, strict=True)
        inputs = {tensor.name: array for tensor, array in pairs}
        return list(evaluate(program, inputs, draw.sizes, self.integer_data).values())

    def check_tangent(self, draw):
        """<J v, w> = <v, J^T w>, where the right side is the reference's."""
        inputs, seeds = self.by_name(draw.arrays)
        program = tangent(self.subject, tuple(self.wrt))
        v = [self.noise.uniform(-1, 1, inputs[name].shape) for name in self.wrt]
        pushed = self.evaluate(program, draw, [*inputs.values(), *v])
        left = [jv * w for jv, w in zip(pushed, seeds.values(), strict=True)]
        pulled = draw.golden.values[-len(v) :]
        right = [a * b for a, b in zip(v, pulled, strict=True)]
        gap = sum(part.sum() for part in left) - sum(part.sum() for part in right)
        if not abs(gap) <= 1e-9 * (1 + sum(np.abs(part).sum() for part in left + right)):
            self.fail_unless_at_a_kink(draw, f"<Jv,w> - <v,J^T w> = {gap:.3g}")

    def generate_code(self):
        """Plain and tuned C for value and gradients, and for some seeds, for the value alone."""
        self.draws.append(self.with_a_nan(self.draws[0]))
        wanted = {"-O0": (self.derived, False), "tuned": (self.derived, True)}
        if self.wrt and self.dice.random() < 0.25:
            wanted["tuned forward"] = (self.subject, True)
        if self.subject.sizes and self.draws[0].golden and self.dice.random() < 0.3:
            # From Python, sizes are bound after differentiating.
            self.draws = [self.draws[0], self.draws[-1]]
            wanted["tuned"] = (bind_sizes(self.derived, self.sample.sizes), True)
            self.history.append("sizes bound")
        for label, (program, tuned) in wanted.items():
            options = self.options(program, tuned)
            tiny = " tiny" * (options.target.thread_cycles == 0)
            self.stage = f"{label} {options.target.name}{tiny} schedule={options.seed}"
            calls = [Call(draw.sizes, draw.arrays[: len(program.inputs)]) for draw in self.draws]
            unit = self.units[self.stage] = Unit(program, options, calls)
            self.counts.update(unit.code.techniques)
            self.counts[f"target {options.target.name}"] += tuned

    def options(self, program, tuned):
        target = target_named(self.dice.choice(self.toolchain.targets) if tuned else "generic")
        if tuned and self.dice.random() < 0.6:
            target = replace(target, l1_bytes=1024, l2_bytes=4096, l3_bytes=8192, thread_cycles=0)
        seed = self.dice.randrange(1000) if tuned and self.dice.random() < 0.4 else None
        runs_here = set(target.features) <= set(target_named("native").features)
        portable = self.toolchain.portable or not runs_here
        # As in a case file, an input that is also an output is then updated in place.
        names = tuple(dict.fromkeys(tensor.name for tensor in program.inputs + program.outputs))
        parameters = names if self.dice.random() < 0.5 else None
        return Options(
            self.dtype, target, tuned, portable=portable, parameters=parameters, seed=seed
        )

    def with_a_nan(self, draw):
        arrays = [array.copy() for array in draw.arrays]
        reals = [array for array in arrays if array.dtype.kind == "f" and array.size]
        if reals:
            victim = self.dice.choice(reals)
            victim.flat[self.dice.randrange(victim.size)] = np.nan
        return Draw(draw.sizes, arrays, status=None)

    def check_code(self):
        for stage, unit in self.units.items():
            self.stage = stage
            for draw, call in zip(self.draws, unit.calls, strict=True):
                if call.crash or draw.status not in (None, call.status):
                    raise Broken(f"{call.crash or f'status {call.status}'} {draw.sizes}")
                if draw.golden:
                    missing = [None] * (len(self.derived.outputs) - len(call.outputs))
                    self.compare(self.stage, draw, call.outputs + missing)
            self.check_nans(next(iter(self.units.values())).calls[-1], unit.calls[-1])

    def check_nans(self, plain, tuned):
        """One NaN in an input reaches the same results, tuned or not."""
        if plain.status == tuned.status == Status.OK:
            results = zip(self.derived.outputs, plain.outputs, tuned.outputs, strict=False)
            for tensor, a, b in results:
                if (np.isnan(a) != np.isnan(b)).any():
                    given = zip(self.derived.inputs, plain.inputs, strict=True)
                    victim = [t.name for t, array in given if np.isnan(array).any()]
                    message = f"{np.isnan(b).sum()} of {tensor.name}, not {np.isnan(a).sum()}"
                    self.fail_unless_at_a_kink(
                        self.draws[0], f"a NaN in {victim} reaches {message}"
                    )

    def compare(self, stage, draw, results):
        self.stage = stage
        if miss := draw.golden.miss(results):
            names = [tensor.name for tensor in self.derived.outputs]
            self.fail_unless_at_a_kink(draw, f"{miss.describe(names)} {draw.sizes or ''}")
        self.counts["comparisons"] += 1

    def fail_unless_at_a_kink(self, draw, message):
        if not (draw.golden and draw.golden.near_kink):
            raise Broken(message)
        self.counts["comparisons excused by a kink"] += 1
