"""Keeps the names in exported C from colliding with those in the user's build.

Every function, type and macro of an export starts with the export's name, so a C library or an
RTOS can only collide with that one name. `check_name` refuses the names that are known to collide,
and `prefixer` puts the name in front of the short identifiers that kernel generators write.
"""

import re
from collections.abc import Callable, Iterable

from tinsmith.errors import InputError

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto
    if inline int long register restrict return short signed sizeof static struct switch typedef
    union unsigned void volatile while"""

# An export's folder is on the include path, so `name.h` would be found in place of these.
_C_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp
    signal stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn
    string tgmath threads time uchar wchar wctype"""
_POSIX_HEADERS = """aio cpio dirent dlfcn fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen
    libintl monetary mqueue ndbm netdb nl_types poll pthread pwd regex sched semaphore spawn
    strings stropts syslog tar termios ulimit unistd utime utmpx wordexp"""
_HEADERS_OF_LIBRARIES = r"""alloca byteswap cet cpuid elf endian features getopt ieeefp malloc
    memory mm_malloc mm3dnow newlib paths picolibc picotls reent syscall unwind xlocale
    availability availabilityinternal targetconditionals corecrt\w* crtdefs sal vadefs vcruntime\w*
    windows ycheck yvals \w*intrin arm_(acle|bf16|fp16|mve|mve_types|neon|sve|vector_types)"""

# Each of these, followed by `_init`, is a function of the C library.
_LIBRARY_FUNCTIONS = r"""aio atomic cnd mtx obstack ns_msg res sem posix_\w+ pthread_\w+"""

_TOKEN = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\w+', re.DOTALL)


def check_name(name: str) -> None:
    """Raises `InputError` for a name that would break the build of an export, or of its user."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"the name {name!r} is no C identifier: use a letter, then up to 63 letters, digits"
            " and underscores"
        )
    if _is_among(name, _KEYWORDS):
        raise InputError(f"the name {name!r} is no C identifier, but a keyword")
    # File names ignore case on macOS and Windows.
    if _is_among(name.lower(), f"{_C_HEADERS} {_POSIX_HEADERS} {_HEADERS_OF_LIBRARIES}"):
        clash = f"would hide the system's own <{name.lower()}.h>"
    elif _is_among(name, _LIBRARY_FUNCTIONS):
        clash = f"would replace the C library's function {name}_init"
    else:
        return
    raise InputError(f"the name {name!r} {clash}: choose another, such as 'my_{name}'")


def prefixer(name: str, identifiers: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that puts `name` before each of the identifiers in a piece of C.

    A macro, which is an identifier in capitals, gets the name in capitals. Comments and strings
    stay as they are.
    """
    renamed = {word: f"{name.upper() if word.isupper() else name}_{word}" for word in identifiers}
    return lambda code: _TOKEN.sub(lambda token: renamed.get(token[0], token[0]), code)


def _is_among(name: str, patterns: str) -> bool:
    return re.fullmatch("|".join(patterns.split()), name) is not None
