"""Random expressions that are valid by construction: every read is in range or guarded, and every
function stays inside its domain."""

from dataclasses import dataclass, field
from itertools import count

SMALL = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9)
AROUND_TILES = (7, 8, 9, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65)
REALISTIC = (64, 96, 100, 127, 128, 192, 200, 256, 257, 384, 512)
AWKWARD_NAMES = ("double", "y0", "dA", "tA", "for", "free", "main", "size_t", "I", "NULL", "ac_exp")

# {0}, {1} and {2} are operands in parentheses.
FUNCTIONS = (
    *("-{0}", "tanh({0})", "sigmoid({0})", "sin({0})", "cos({0})", "erf({0})", "abs({0})"),
    *("relu({0})", "exp(min({0}, 2.0))", "exp(-{0} ** 2)", "expm1(tanh({0}))", "{0} ** 2"),
    *("log({0} ** 2 + 0.5)", "log1p(abs({0}))", "sqrt({0} * {0} + 0.25)", "rsqrt(abs({0}) + 0.5)"),
    *("{0} ** 3", "(abs({0}) + 0.5) ** -1.5", "1 / ({0} ** 2 + 1)", "floor({0})", "{0} % 0.75"),
    *("stop_gradient({0}) * {1}", "clamp({0}, -0.5, 0.75)", "clamp({0}, {1} - 1, {2} + 1)"),
    *("min({0}, {1})", "max({0}, {1})", "atan2({0}, {1} ** 2 + 0.5)", "{0} / (1.5 + sin({1}))"),
    *("(abs({0}) + 0.5) ** tanh({1})", "{0} // 0.375 + {1}", "{0} % (1.25 + tanh({1}))"),
    *("select({0} > 0.25, log({0}), {1})", "select({0} < 0.25, {1}, sqrt({0}))"),
    # What an optimiser looks for.
    *("{0} * {1} + {0} * {2}", "{0} + {0} * {1}", "-(-{0})", "relu(relu({0}))", "{0} * 0 + {1}"),
    *("abs({0}) * {1} * abs({2})", "({0} - {1}) ** 2", "{0} * 1 + 0", "{0} - {1} + {0}"),
    *("sqrt(abs({0}) + 1) * sqrt(abs({0}) + 1)", "{0} / 3", "({0} + 2) + ({1} + 0.5)"),
)
ARITHMETIC = ("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1}")
INTEGER_FUNCTIONS = (
    *("-{0}", "abs({0})", "relu({0})", "min({0}, {1})", "max({0}, {1})", "clamp({0}, -3, 4)"),
    *("{0} / (abs({1}) + 1)", "{0} // (abs({1}) + 1)", "{0} % -3", "{0} // -2", "{0} / 3"),
)


@dataclass(frozen=True, eq=False)
class Extent:
    text: str
    value: int  # at the sizes that the program is first run with

    @property
    def fixed(self):
        return self.text.isdigit()


def fixed(value):
    return Extent(str(value), value)


@dataclass(eq=False)
class Tensor:
    name: str
    shape: list
    limit: Extent | None = None  # for an integer tensor, what its values are less than
    declared: bool = False

    def at(self, subscripts):
        shape = "" if self.declared else f"<{', '.join(extent.text for extent in self.shape)}>"
        self.declared = True
        return f"{self.name}{shape}[{', '.join(subscripts)}]" if self.shape else self.name


@dataclass
class Writer:
    """A scope maps each index to its extent. Sizes are open with the chance `openness`."""

    random: object
    openness: float
    integer_data: bool = False
    sizes: dict = field(default_factory=dict)
    nonzero: set = field(default_factory=set)  # texts of the extents that must not be 0
    extents: list = field(default_factory=list)
    tensors: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    read: set = field(default_factory=set)
    assigned: set = field(default_factory=set)  # tensors that were given a second value
    definitions: list = field(default_factory=list)
    callable_by_rank: dict = field(default_factory=dict)
    _names: set = field(default_factory=set)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(list(choices))

    def name(self, stem):
        candidates = (f"{stem}{n}" for n in count(1))
        if stem in "XY" and self.chance(0.04):
            candidates = [self.pick(AWKWARD_NAMES), f"{stem}{len(self._names)}_"]
        name = next(name for name in candidates if name not in self._names)
        self._names.add(name)
        return name

    def extent(self, choices=SMALL):
        known = [extent for extent in self.extents if extent.value in choices]
        if known and self.chance(0.5):
            return self.pick(known)
        extent = fixed(self.pick(choices))
        if self.chance(self.openness):
            extent = Extent(self.name("N"), extent.value)
            self.sizes[extent.text] = extent.value
        self.extents.append(extent)
        return extent

    def new_input(self, shape, limit=None):
        tensor = Tensor(self.name("ids" if limit else "X"), list(shape), limit)
        self.inputs.append(tensor)
        self.tensors.append(tensor)
        return tensor

    def operand(self, scope, indices):
        """A read by exactly these bare indices, of an old tensor if one has the shape."""
        texts = [scope[index].text for index in indices]
        fitting = [t for t in self.tensors if not t.limit and [e.text for e in t.shape] == texts]
        fresh = not fitting or self.chance(0.3)
        tensor = self.new_input(scope[index] for index in indices) if fresh else fitting[-1]
        self.read.add(tensor.name)
        return tensor.at(indices)

    def value(self, scope, depth, room):
        """`room` is how many terms its reductions may have."""
        if depth <= 0 or self.chance(0.1):
            return self.leaf(scope)
        if room >= 2 and self.chance(0.3):
            return self.reduction(scope, depth - 1, room)
        if self.chance(0.12):
            test, then = self.condition(scope), self.value(scope, depth - 1, room)
            otherwise = "0" if self.chance(0.4) else self.value(scope, depth - 2, room)
            return f"select({test}, {then}, {otherwise})"
        functions = INTEGER_FUNCTIONS if self.integer_data else FUNCTIONS
        form = self.pick(ARITHMETIC if self.chance(0.55) else functions)
        depths = [depth - 1, depth - self.pick([1, 2]), 0][
            : sum(f"{{{n}}}" in form for n in range(3))
        ]
        return form.format(*(f"({self.value(scope, d, room)})" for d in depths))

    def leaf(self, scope):
        if self.chance(0.08):
            return self.pick(["2", "3"] if self.integer_data else ["0.5", "2", "0.1", "pi", "1"])
        if scope and self.chance(0.05):
            index = self.pick(scope)
            return f"({index} {self.pick(['+ 1', '% 3', f'- {scope[index].text}'])}) / 4"
        reals = [tensor for tensor in self.tensors if not tensor.limit]
        unread = [tensor for tensor in reals if tensor.name not in self.read]
        if reals and self.chance(0.85 if unread else 0.45):
            return self.old_read(self.pick(unread or reals), scope)
        return self.new_read(scope)

    def new_read(self, scope):
        """Chooses the subscripts, and then a shape that holds them."""
        indices = [index for index in scope if self.chance(0.75)][-4:]
        if self.chance(0.3):
            self.random.shuffle(indices)
        axes = [self.axis_for(index, scope) for index in indices]
        tensor = self.new_input(extent for _, extent in axes)
        self.read.add(tensor.name)
        return tensor.at([subscript for subscript, _ in axes])

    def axis_for(self, i, scope):
        j, a, b = self.pick(scope), self.pick([1, 2, 2, 3, 4]), self.pick([1, 1, 2, 3])
        m, n, d = scope[i], scope[j], self.pick([2, 3, 4][i == j :])  # (i + i) // 2 would be bare
        forms = [
            (f"{i} + {a}", "{0} + " + str(a + b - 1)),
            (f"{a}*{i} + {b}*{j}", f"{a}*{{0}} + {b}*{{1}}"),
            (f"{i} - {j} + {n.text}", "{0} + {1}"),
            (f"{m.text} - 1 - {i}", "{0}"),
            (f"{a}*{i} + {b}", f"{a}*{{0}} + {b}"),
            (f"{i} // {a + 1}", f"{{0}} // {a + 1} + 1"),
            (f"({i} + {j}) // {d}", f"({{0}} + {{1}}) // {d} + 1"),
            (f"({b}*{i} - {j}) % {a + 1}", str(a + 1)),
            (f"{i} // {d} + {i} % {d}", f"{{0}} + {d}"),
        ]
        if m.value * n.value <= 100:
            forms += [(f"{i} * {n.text} + {j}", "{0} * {1}"), (f"{i} * {j}", "{0} * {1}")]
        if self.chance(0.65) or not all(e.text.isalnum() for e in (m, n)):
            return i, m
        subscript, size = self.pick(forms)
        if self.chance(0.08):  # a window that data places
            place = self.index_from_data(n, scope)
            subscript, size = f"{a}*{place} + {b}*{i}", f"{b}*{{0}} + {a}*{{1}}"
        value = eval(size.format(m.value, n.value))
        text = size.format(m.text, n.text)
        return subscript, Extent(text, value) if "N" in text else fixed(value)

    def old_read(self, tensor, scope):
        """Chooses subscripts that fit the shape, or pads or guards those that may not."""
        self.read.add(tensor.name)
        subscripts, guards = [], []
        for extent in tensor.shape:
            same = [index for index in scope if scope[index].text == extent.text]
            unused = [index for index in same if index not in subscripts]
            if same and self.chance(0.8):
                subscripts.append(self.pick(unused or same))
            elif self.chance(0.45):
                subscripts.append(self.wild_subscript(scope))
                guards.append(f"0 <= {subscripts[-1]} < {extent.text}")
            else:
                subscripts.append(self.subscript_within(extent, scope))
        read = tensor.at(subscripts)
        if not guards:
            return read
        if self.chance(0.75):
            return f"pad({read}, {self.pick(['0', '0', '0', '1'])})"
        return f"select({' && '.join(guards)}, {read}, 0)"

    def wild_subscript(self, scope):
        """Any integer, in range or not. It is never a bare index, which would claim the axis."""
        if not scope:
            return self.pick(["0", "1"])
        i, j = self.pick(scope), self.pick(scope)
        a, b, c = self.pick([1, 1, 2, 3]), self.pick([1, 2]), self.pick([1, 1, 2, 3])
        return self.pick(
            [
                *(f"{i} + {c}", f"{i} - {c}", f"{a}*{i} + {b}*{j} - {c}", f"{c + 2} - {i}"),
                *(
                    f"{a + b}*{i} - {b}*{j} + {c}",
                    f"({i} - {c}) // {a + 1}",
                    f"{i} % {a + 1} + {j}",
                ),
                *(f"({i} + {j}) // 2 - {i} % 2", f"max({i} - {c}, {j} // 2)", f"{i} // -2 + {c}"),
            ]
        )

    def subscript_within(self, extent, scope):
        self.nonzero.add(extent.text)
        kind = self.random.random()
        if kind < 0.3:
            return f"({self.wild_subscript(scope)}) % ({extent.text})"
        if kind < 0.5:
            return f"min(max({self.wild_subscript(scope)}, 0), {extent.text} - 1)"
        if kind < 0.6:
            return self.pick(["0", f"{extent.text} - 1"])
        if kind < 0.7 and not self.integer_data:
            return f"min(max(int(2 * {self.new_read(scope)} + 2), 0), {extent.text} - 1)"
        return self.index_from_data(extent, scope)

    def index_from_data(self, extent, scope):
        """A read of an integer tensor whose values are less than the extent."""
        self.nonzero.add(extent.text)
        known = [t for t in self.tensors if t.limit and t.limit.text == extent.text]
        if known and self.chance(0.7):
            ids = known[-1]
            self.read.add(ids.name)
            self.nonzero.update(e.text for e in ids.shape)
            same = [[i for i in scope if scope[i].text == e.text] for e in ids.shape]
            return ids.at([self.pick(choices or ["0"]) for choices in same])
        indices = [index for index in scope if self.chance(0.6)][:2]
        return self.new_input([scope[i] for i in indices] or [fixed(2)], extent).at(indices or "1")

    def condition(self, scope):
        comparison = self.pick(["<", "<=", ">", ">=", "==", "!="])
        if scope and self.chance(0.6):
            test = (
                f"{self.pick(scope)} {comparison} {self.pick([*scope, self.wild_subscript(scope)])}"
            )
        else:
            other = "0" if self.chance(0.5) else self.leaf(scope)
            test = f"{self.leaf(scope)} {self.pick('<>')} {other}"
        if self.chance(0.25):
            return (
                f"{self.pick(['', '!'])}({test}) {self.pick(['&&', '||'])} {self.condition(scope)}"
            )
        return test

    def reduction(self, scope, depth, room):
        others = ["max", "min"] if self.integer_data else ["max", "min", "logsumexp", "prod"]
        op = "sum" if self.chance(0.6) else self.pick(others)
        inner, ranges = dict(scope), []
        for _ in range(self.pick([1, 1, 1, 2])):
            index, extent = free_index(inner), self.extent([n for n in SMALL if n <= max(room, 2)])
            start, stop = "0", extent.text
            if inner and self.chance(0.25):
                outer = self.pick(inner)
                extent, whole = inner[outer], inner[outer].text
                bands = [
                    ("0", f"{outer} + 1"),
                    (outer, whole),
                    (f"max({outer} - 2, 0)", f"{outer} + 1"),
                ]
                start, stop = self.pick(bands + [("0", outer)] * (op in ("sum", "prod")))
            elif op in ("sum", "prod") and self.chance(0.1):
                start = "1"
            elif op in ("sum", "prod") and self.chance(0.1):
                ragged = self.pick([(True, True), (False, True), (True, False)])
                start, stop = (
                    self.index_from_data(extent, inner) if from_data else bound
                    for from_data, bound in zip(ragged, (start, stop), strict=True)
                )
            if op not in ("sum", "prod"):
                self.nonzero.add(extent.text)
            inner[index], room = extent, room // extent.value
            ranges.append(f"{index} in {start}:{stop}")
        body = self.value(inner, depth, room)
        body = f"1 + 0.25 * tanh({body})" if op == "prod" else body
        return f"{op}[{', '.join(ranges)}]({body})"


def free_index(scope):
    return next(name for name in [*"ijklmpqrsuvw", f"i{len(scope)}"] if name not in scope)
