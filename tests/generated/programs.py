"""Random programs: a few statements, of kinds that take different paths through the compiler."""

import random
import re
from dataclasses import dataclass
from math import prod

from .expressions import AROUND_TILES, REALISTIC, SMALL, Extent, Tensor, Writer, fixed, free_index


@dataclass
class Sample:
    text: str
    outputs: list
    dtype: str
    sizes: dict  # values for the open sizes
    nonzero: list  # extents that other values must keep above 0
    limits: dict  # by integer input, the extent that its values are less than


def write_program(seed):
    dice = random.Random(seed)
    dtype = dice.choices(["float", "double", "int"], [12, 7, 1])[0]
    writer = Writer(dice, dice.choice([0, 0, 0.5, 1]), integer_data=dtype == "int")
    kinds = {**SMALL_KINDS, **LARGE_KINDS} if dice.random() < 0.5 else SMALL_KINDS
    statements = []
    for _ in range(dice.choice([1, 1, 2, 2, 3])):
        kind = dice.choices(list(kinds), list(kinds.values()))[0]
        statements.append(kind(writer))
        if kind in LARGE_KINDS:
            kinds = {pointwise: 3, rows: 2, general: 1, contraction: 1}
    defined = [t for t in writer.tensors if t not in writer.inputs or t.name in writer.assigned]
    last = [tensor for tensor in defined if not tensor.limit][-1]
    outputs = [
        t.name for t in defined if t is last or t.name not in writer.read or dice.random() < 0.15
    ]
    # A name is a size only if some shape has it, so the others are written as numbers.
    shapes = " ".join(extent.text for tensor in writer.tensors for extent in tensor.shape)
    sizes = {name: n for name, n in writer.sizes.items() if re.search(rf"\b{name}\b", shapes)}

    def spelt(text):
        loose = writer.sizes.keys() - sizes.keys()
        return re.sub(r"\w+", lambda m: str(writer.sizes[m[0]]) if m[0] in loose else m[0], text)

    return Sample(
        "\n".join([*writer.definitions, *map(spelt, statements)]),
        outputs,
        dtype,
        sizes,
        sorted(map(spelt, writer.nonzero)),
        {tensor.name: spelt(tensor.limit.text) for tensor in writer.inputs if tensor.limit},
    )


def scope_of(extents):
    scope = {}
    for extent in extents:
        scope[free_index(scope)] = extent
    return scope


def assign(writer, scope, indices, right, limit=None):
    tensor = Tensor(writer.name("Y"), [scope[index] for index in indices], limit)
    writer.tensors.append(tensor)
    return f"{tensor.at(indices)} = {right};"


def latest(writer, least_rank=0):
    """The newest real tensor of at least this rank, or else a new input."""
    known = [t for t in writer.tensors if not t.limit and len(t.shape) >= least_rank]
    if known:
        return known[-1]
    return writer.new_input(
        [writer.extent(SMALL + AROUND_TILES) for _ in range(max(1, least_rank))]
    )


def shuffled(writer, items):
    return writer.random.sample(list(items), len(items))


def general(writer):
    extents = [writer.extent() for _ in range(writer.pick([0, 1, 1, 2, 2, 2, 3]))]
    if extents and writer.chance(0.3):
        extents[-1] = writer.extent(AROUND_TILES)
    scope = scope_of(extents)
    room = 4000 // prod(extent.value for extent in extents)
    return assign(writer, scope, list(scope), writer.value(scope, writer.pick([1, 2, 2, 3]), room))


def pointwise(writer):
    """Over the shape of an old tensor, sometimes transposed, and sometimes assigning it again."""
    old = latest(writer)
    scope = scope_of(old.shape)
    writer.read.add(old.name)
    right = f"{old.at(list(scope))} {writer.pick('+-*')} ({writer.value(scope, 2, 1)})"
    if writer.chance(0.25):
        writer.assigned.add(old.name)
        writer.read.discard(old.name)
        return f"{old.at(list(scope))} = {right};"
    return assign(
        writer, scope, shuffled(writer, scope) if writer.chance(0.3) else list(scope), right
    )


def rows(writer):
    """Reduces one axis and uses the result along it, as softmax and the norms do."""
    old = latest(writer, 2)
    scope = scope_of(old.shape)
    along = writer.pick([*scope, list(scope)[-1]])
    kept = [index for index in scope if index != along]
    op = writer.pick(["sum", "max", "min"] + ["logsumexp"] * (not writer.integer_data))
    writer.nonzero.add(scope[along].text)
    term = old.at(list(scope)) + writer.pick(["", " ** 2"])
    first = assign(writer, scope, kept, f"{op}[{along}]({term})")
    total, element = writer.tensors[-1].at(kept), old.at(list(scope))
    writer.read |= {old.name, writer.tensors[-1].name}
    forms = [f"{element} - {total}", f"{element} * {total}"]
    if not writer.integer_data:
        forms += [f"exp(-abs({element} - {total}))", f"{element} * rsqrt({total} ** 2 + 1)"]
    scale = f" * {writer.operand(scope, [along])}" if writer.chance(0.4) else ""
    return f"{first}\n{assign(writer, scope, list(scope), writer.pick(forms) + scale)}"


def reshape(writer):
    a, b, c = writer.extent(), writer.extent(SMALL + AROUND_TILES), writer.extent()
    both = Extent(f"{a.text}*{b.text}", a.value * b.value)
    writer.nonzero |= {a.text, b.text}
    subscripts = shuffled(writer, [(f"i // {b.text}", a), (f"i % {b.text}", b), ("j", c)])
    source = writer.new_input(extent for _, extent in subscripts)
    writer.read.add(source.name)
    read = source.at([subscript for subscript, _ in subscripts])
    return assign(writer, {"i": both, "j": c}, shuffled(writer, "ij"), read)


def scatter(writer):
    """Arithmetic, or data, on the left."""
    scope = scope_of([writer.extent(SMALL + AROUND_TILES), writer.extent()])
    right = f"{writer.operand(scope, ['i', 'j'])} * ({writer.value(scope, 1, 4)})"
    axes = [writer.axis_for(writer.pick(scope), scope) for _ in range(writer.pick([0, 1]))]
    if writer.chance(0.7):
        extent = writer.extent(SMALL + AROUND_TILES)
        writer.nonzero.add(extent.text)
        indices = writer.pick([["i"], ["i", "j"]])
        axes.append((writer.new_input([scope[i] for i in indices], extent).at(indices), extent))
    else:
        m, n = scope.values()
        axes.append(("2*i + j", Extent(f"2*{m.text} + {n.text}", 2 * m.value + n.value)))
    axes = shuffled(writer, axes)
    writer.tensors.append(Tensor(writer.name("Y"), [extent for _, extent in axes]))
    return f"{writer.tensors[-1].at([subscript for subscript, _ in axes])} = {right};"


def take_along(writer):
    """Data picks within each row, so that the gradient is a scatter that keeps an index."""
    old = latest(writer, 2)
    scope = scope_of(old.shape)
    along = writer.pick(scope)
    writer.nonzero.add(scope[along].text)
    writer.read.add(old.name)
    some = [index for index in scope if writer.chance(0.8)] or [along]
    ids = writer.new_input([scope[index] for index in some], scope[along]).at(some)
    taken = old.at([ids if index == along else index for index in scope])
    other = old.at(list(scope)) if writer.chance(0.6) else writer.leaf(scope)
    return assign(writer, scope, list(scope), f"{taken} {writer.pick('+*')} {other}")


def pick_by_argument(writer):
    """An integer tensor from `argmax` or `argmin`, and a read that it steers."""
    scope = scope_of([writer.extent(), writer.extent(SMALL + AROUND_TILES)])
    writer.nonzero.add(scope["j"].text)
    search = (
        f"{writer.pick(['argmax', 'argmin'])}[j]({writer.operand(scope, shuffled(writer, 'ij'))})"
    )
    first = assign(writer, scope, ["i"], search, limit=scope["j"])
    place = writer.tensors[-1].at(["i"])
    table = writer.new_input([scope["j"], scope["i"]])
    writer.read.add(table.name)
    return f"{first}\n{assign(writer, scope, ['i'], table.at([place, 'i']))}"


def scan(writer):
    extents = [writer.extent(SMALL + (17,) * (n == 0)) for n in range(writer.pick([0, 1, 1, 2]))]
    names = list(scope_of(extents))
    scope = {"t": writer.extent(), **scope_of(extents)}
    order = shuffled(writer, scope) if writer.chance(0.4) else list(scope)
    reverse, statements = writer.chance(0.3), []
    states = [
        Tensor(writer.name("Y"), [scope[i] for i in order]) for _ in range(writer.pick([1, 1, 2]))
    ]

    def earlier(state, moved=None):
        step = f"t {'+' if reverse else '-'} {writer.pick([1, 1, 1, 2])}"
        subscripts = [{"t": step, **(moved or {})}.get(index, index) for index in order]
        return f"pad({state.at(subscripts)}, {writer.pick(['0', '0', '1'])})"

    for n, state in enumerate(states):
        left, past = state.at(order), writer.pick(states)
        if names and writer.chance(0.4):
            i = writer.pick(names)
            weight = writer.operand({**scope, "z": scope[i]}, shuffled(writer, [i, "z"]))
            memory = f"sum[z in 0:{scope[i].text}]({earlier(past, {i: 'z'})} * {weight}) / 4"
        elif names and writer.chance(0.4):
            i = writer.pick(names)
            memory = f"({earlier(past, {i: i + ' - 1'})} - {earlier(state, {i: i + ' + 1'})}) / 2"
        else:
            some = [index for index in order if writer.chance(0.7)]
            memory = f"{earlier(past)} * {writer.operand(scope, some)}"
        now = states[0].at(order) if n and writer.chance(0.7) else writer.value(scope, 1, 4)
        squash = (
            ["clamp({}, -9, 9)"] if writer.integer_data else ["{}", "tanh({})", "max({}, -0.5)"]
        )
        statements.append(f"{left} = {writer.pick(squash).format(f'{memory} + ({now})')};")
    writer.tensors += states
    block = f"scan t{' reverse' * reverse} {{ {' '.join(statements)} }}"
    if writer.chance(0.35):  # only the last step is wanted, so the others need not be kept
        writer.nonzero.add(scope["t"].text)
        writer.read |= {state.name for state in states}
        last = "0" if reverse else f"{scope['t'].text} - 1"
        ends = (state.at([last if i == "t" else i for i in order]) for state in states)
        return f"{block}\n{assign(writer, scope, names, ' + '.join(ends))}"
    return block


def call(writer):
    """A definition whose sizes are its own, called on whole tensors or on slices in a scan."""
    inner = Writer(writer.random, 0, writer.integer_data)
    argument, in_scan = latest(writer, 2), writer.chance(0.3)
    shape = argument.shape[in_scan:]
    own = [Extent(f"N{n}0", extent.value) for n, extent in enumerate(shape)]
    scope, name = scope_of(own), writer.name("f")
    first, second = (inner.new_input(own).at(list(scope)) for _ in range(2))
    names = ", ".join(tensor.name for tensor in inner.inputs)
    squash = "clamp({}, -9, 9)" if writer.integer_data else "tanh({})"
    body = assign(inner, scope, list(scope), squash.format(f"{first} * {second} - {first}"))
    result = inner.tensors[-1].name
    if earlier := writer.callable_by_rank.get(len(shape)):
        body, result = f"{body} Z = {earlier}({result}, {inner.inputs[0].name});", "Z"
    writer.callable_by_rank[len(shape)] = name
    writer.definitions.append(f"def {name}({names}) -> {result} {{ {body} }}")
    # A call names whole tensors, so the argument's shape has to be written somewhere else.
    outer = scope_of(argument.shape)
    copy = assign(writer, outer, list(outer), f"{argument.at(list(outer))} * {writer.leaf(outer)}")
    x, y = writer.tensors[-1].name, writer.name("Y")
    writer.read |= {argument.name, x}
    writer.tensors.append(Tensor(y, argument.shape, declared=True))
    if in_scan:
        return f"{copy}\nscan t {{ {y}[t] = {name}({x}[t], pad({y}[t-1], 0)); }}"
    return f"{copy}\n{y} = {name}({x}, {writer.pick([x, argument.name])});"


def combined(writer, factors, summed):
    """The factors under a reduction: most often a product, summed implicitly."""
    a, rest = factors[0], " * ".join(factors[1:])
    forms = [f"{a} * {rest}"] * 5 + [
        f"sum[{summed}](abs({a} - {rest}))",
        f"max[{summed}]({a} + {rest})",
    ]
    forms.append(f"sum[{summed}](select({writer.pick(factors)} > 0, {a} * {rest}, 0))")
    if not writer.integer_data:
        forms += [f"logsumexp[{summed}]({a} + {rest})", f"sum[{summed}](tanh({a}) * {rest})"]
    return writer.pick(forms)


def contraction(writer, choices=AROUND_TILES):
    roles = ["left", "right", "summed"] + [writer.pick(["left", "summed", "batch", None, None])]
    extents = [writer.extent(choices if writer.chance(0.8) else SMALL) for _ in range(2)]
    extents.insert(writer.pick(range(3)), writer.extent(AROUND_TILES))
    scope = scope_of([*extents, writer.extent((2, 3, 4))][: 4 if roles[3] else 3])
    role = dict(zip(scope, roles, strict=False))
    sides = [[i for i in scope if role[i] != other] for other in ("right", "left")]
    if writer.chance(0.3):
        sides.append([index for index in scope if writer.chance(0.4)][:2])
    factors = [writer.operand(scope, shuffled(writer, side)) for side in sides]
    summed = [index for index in scope if role[index] == "summed"]
    kept = shuffled(writer, [index for index in scope if index not in summed])
    right = combined(writer, factors, ", ".join(summed))
    if right.startswith(("max", "logsumexp")):
        writer.nonzero |= {scope[index].text for index in summed}
    if writer.chance(0.3):
        right += f" + {writer.operand(scope, kept[-1:])}"
    return assign(writer, scope, kept, right)


def convolution(writer):
    channels = (1, 2, 3, 4, 5, 8, 9, 16, 17)
    scope = {
        "n": writer.extent((1, 2)),
        "c": writer.extent(channels[:7]),
        "k": writer.extent(channels),
    }
    depthwise, padded, dimensions = writer.chance(0.25), writer.chance(0.6), writer.pick([1, 2])
    image, places, taps = (
        [("n", scope["n"]), ("c", scope["c"])],
        "pq"[:dimensions],
        "rs"[:dimensions],
    )
    for p, r in zip(places, taps, strict=True):
        stride, dilation, width = (
            writer.pick([1, 1, 2, 3]),
            writer.pick([1, 1, 2]),
            writer.pick([1, 2, 3, 3, 4]),
        )
        out = scope[p] = writer.extent(
            (3, 4, 5) if p == "p" and dimensions == 2 else AROUND_TILES[:8]
        )
        scope[r] = fixed(width)
        reach = 0 if padded else dilation * (width - 1)
        shift = writer.pick([0, 1, 2]) if padded else 0
        extent = Extent(f"{stride}*{out.text} + {reach}", stride * out.value + reach)
        image.append((f"{stride}*{p} + {dilation}*{r} - {shift}", extent))
    kept = ["n", "c" if depthwise else "k", *places]
    if writer.chance(0.4):  # channels last
        image, kept = [image[0], *image[2:], image[1]], [kept[0], *kept[2:], kept[1]]
    source = writer.new_input(extent for _, extent in image)
    writer.read.add(source.name)
    read = source.at([subscript for subscript, _ in image])
    weights = writer.operand(scope, shuffled(writer, ["c", *taps] + ["k"] * (not depthwise)))
    summed = list(taps) + ["c"] * (not depthwise)
    right = combined(writer, [f"pad({read}, 0)" if padded else read, weights], ", ".join(summed))
    if right.startswith(("max", "logsumexp")):
        writer.nonzero.add(scope["c"].text)
    return assign(writer, scope, kept, right)


def large_contraction(writer):
    """Past the real caches, where the others need a target with tiny ones."""
    return contraction(writer, REALISTIC)


def large_rows(writer):
    writer.new_input([writer.extent(REALISTIC), writer.extent(REALISTIC)])
    return rows(writer)


def long_sum(writer):
    """Few results from many terms, which is what splits a reduction."""
    scope = scope_of([writer.extent((1, 2, 3, 5)), writer.extent((1021, 2048, 4099, 9001))])
    factors = [writer.operand(scope, shuffled(writer, "ij")), writer.operand(scope, ["j"])]
    kept = writer.pick([[], ["i"]])
    writer.nonzero |= {extent.text for extent in scope.values()}
    return assign(writer, scope, kept, combined(writer, factors, "j" if kept else "i, j"))


SMALL_KINDS = {general: 9, pointwise: 2, rows: 1.5, reshape: 1, scatter: 2, pick_by_argument: 0.7}
SMALL_KINDS |= {scan: 3, call: 1, take_along: 1}
LARGE_KINDS = {contraction: 10, convolution: 10, long_sum: 2}
LARGE_KINDS |= {large_contraction: 0.5, large_rows: 0.5}
