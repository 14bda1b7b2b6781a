"""The names that a generated function cannot have, since C, C++ or their libraries own them.

A function called `exp` or `free` would fail to compile or, worse, replace the library's own in
the program that links it.
"""

import re

from autograd_compiler.emit.names import KEYWORDS

_LIBRARY = """
    abort abs aligned_alloc alloca assert at_quick_exit atexit atof atoi atol atoll bcmp bcopy
    bsearch bzero calloc clock close div errno exit ffs fprintf fputc fputs free fwrite getenv index
    labs ldiv llabs lldiv malloc mblen mbstowcs mbtowc memchr memcmp memcpy memmove memset offsetof
    open posix_memalign printf pselect putchar puts qsort quick_exit rand random read realloc
    realpath rindex scanf select setenv signal signgam snprintf sprintf srand srandom strcat strchr
    strcmp strcoll strcpy strcspn strdup strerror strlen strncat strncmp strncpy strpbrk strrchr
    strspn strstr strtod strtof strtok strtol strtold strtoll strtoul strtoull strxfrm system time
    valloc wcstombs wctomb write HUGE_VAL INFINITY NAN NULL RAND_MAX SIZE_MAX linux main
    std unix
"""
_MATHS = """
    acos acosh asin asinh atan atan2 atanh cabs carg cbrt ceil cexp cimag clog conj copysign cos
    cosh cpow creal csqrt drem erf erfc exp exp10 exp2 expm1 fabs fadd fdim fdiv finite floor fma
    fmax fmin fmod fmul fpclassify frexp fsub gamma hypot ilogb isfinite isinf isnan isnormal j0 j1
    jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint
    nextafter nexttoward pow remainder remquo rint round roundeven scalb scalbln scalbn signbit
    significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_NAMES = {*KEYWORDS, *_LIBRARY.split()} | {
    name + precision for name in _MATHS.split() for precision in ("", "f", "l")
}
_PATTERNS = r"(_[A-Z_]|ac_|AC_|omp_|GOMP_|pthread_).*|(u?int\w*|s?size|ptrdiff|float|double)_t"


def is_reserved(name: str) -> bool:
    return name in _NAMES or re.fullmatch(_PATTERNS, name) is not None
