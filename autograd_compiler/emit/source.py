"""A kernel's source file: the preamble, the code for each target, and the choice between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from autograd_compiler.emit.interface import STATUSES, Interface
from autograd_compiler.emit.library import Library
from autograd_compiler.emit.statements import Unit, Writer
from autograd_compiler.emit.text import call, function, heading, indented, paragraphs, wrap
from autograd_compiler.ir.index import ZERO
from autograd_compiler.lower.loops import Block, Procedure
from autograd_compiler.target import CACHE_LINE, Target

_PREAMBLE = f"""\
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

{STATUSES}

// A product and a sum may fuse. Nothing else that changes a result is allowed.
#ifdef __FAST_MATH__
#error "compile this file without -ffast-math or -Ofast, which make its results wrong"
#elif defined(__clang__)
#pragma clang fp contract(fast)
#pragma clang diagnostic ignored "-Wtautological-compare" // a condition may always hold
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=fast", "no-tree-vectorize")
#endif

#ifdef _OPENMP
#include <omp.h>
#define AC_THREADS omp_get_max_threads()
#define AC_THREAD omp_get_thread_num()
#define AC_PRAGMA(text) _Pragma(#text)
#define AC_PARALLEL(worthwhile) \\
    AC_PRAGMA(omp parallel for if(worthwhile) num_threads(threads) reduction(max : status))
#else
#define AC_THREADS 1
#define AC_THREAD 0
#define AC_PARALLEL(worthwhile) (void)threads;
#endif"""

# Given `needed`, a run only says how much workspace it would take.
_RUN_PARAMETERS = {
    "workspace": "char *workspace",
    "bytes": "size_t bytes",
    "needed": "size_t *needed",
}


def source_file(
    interface: Interface, requirements: Block, versions: Mapping[Target, Procedure], lang: str
) -> str:
    """`versions` ends with the one to run if the processor suits none before it."""
    *tuned, fallback = versions
    unit = Unit(Library(next(iter(versions)), interface.dtype))
    parts = [interface.preface, _PREAMBLE]
    run = []
    if requirements:
        writer = Writer(unit, interface.names.copy())
        writer.spell.dtype = "double"  # counts of elements are multiplied as reals
        writer.block(requirements)
        parts += unit.finish(
            heading("static int", "ac_check", interface.size_parameters), writer.body()
        )
        run = indented(f"if ({call('ac_check', *interface.sizes)}) return AC_BAD_SIZE;")
    parts += _version(interface, unit, fallback, versions[fallback])
    for target in tuned:
        parts += [
            "#ifdef __x86_64__",
            *_version(interface, unit, target, versions[target]),
            "#endif",
        ]
        tests = " && ".join(f'__builtin_cpu_supports("{name}")' for name in target.features)
        run += [
            "#ifdef __x86_64__",
            *indented(f"if ({tests})"),
            *wrap(_run(interface, target), 2),
            "#endif",
        ]
    parts.append(
        function(_run_heading(interface, "ac_run"), run + indented(_run(interface, fallback)))
    )
    return paragraphs(
        *parts, *(interface.cpp_entries() if lang == "c++" else interface.c_entries())
    )


def _run_heading(interface: Interface, name: str) -> str:
    return heading("static int", name, [*interface.parameters, *_RUN_PARAMETERS.values()])


def _run(interface: Interface, target: Target) -> str:
    return f"return {call(f'ac_run_{target.name}', *interface.arguments, *_RUN_PARAMETERS)};"


def _version(interface: Interface, unit: Unit, target: Target, procedure: Procedure) -> list[str]:
    writer = Writer(unit, interface.names.copy())
    start = list(_claim_workspace(writer, procedure))
    writer.block(procedure.body)
    start += _aliases(interface, writer) if interface.in_place else []
    unused = [name for name in interface.arguments if name not in writer.spell.used]
    start += [f"(void){name};" for name in unused + ["threads"] * ("threads" not in writer.context)]
    features = f', target("{",".join(target.features)}")' if target.features else ""
    macros = (
        "#undef AC_ROUTINE\n#undef AC_VECTOR_INLINE\n"
        f"#define AC_ROUTINE __attribute__((noinline{features})) static\n"
        f"#define AC_VECTOR_INLINE __attribute__((always_inline{features})) static inline"
    )
    body = indented(*start) + writer.body()
    return [macros, *unit.finish(_run_heading(interface, f"ac_run_{target.name}"), body)]


def _claim_workspace(writer: Writer, procedure: Procedure) -> Iterator[str]:
    yield "int threads = AC_THREADS;"
    if procedure.shared_bytes is ZERO and procedure.private_bytes is ZERO:
        yield "if (needed) return AC_OK;"
        yield "(void)workspace, (void)bytes;"
        return
    yield f"size_t shared = (size_t)({writer.spell.index(procedure.shared_bytes + CACHE_LINE)});"
    yield f"size_t each = (size_t)({writer.spell.index(procedure.private_bytes)});"
    yield "if (needed) return *needed = shared + each * (size_t)threads, AC_OK;"
    yield "if (!workspace || bytes < shared + each) return AC_NO_MEMORY;"
    yield "while (bytes < shared + each * (size_t)threads) threads--;"
    yield f"workspace += -(uintptr_t)workspace % {CACHE_LINE};"


def _aliases(interface: Interface, writer: Writer) -> Iterator[str]:
    """Declares the outputs that the schedule writes straight over the input of their name."""
    spell = writer.spell
    for name, new in list(spell.used.items()):
        if new and new.version and name not in (*writer.declared, *interface.pointers):
            yield f"{spell.element_type(new)} *{name} = {spell.buffer(new.replace(version=0))};"
