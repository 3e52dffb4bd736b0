"""A model's name as the stem of its files and the prefix of its symbols."""

import re
import unicodedata
import zlib

# Users put the folder on their include path, where NAME.h would hide one of these.
_SYSTEM_HEADERS = " ".join(
    [
        # ISO C
        "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign",
        "stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath",
        "threads time uchar wchar wctype",
        # POSIX
        "aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl",
        "monetary mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn strings",
        "syslog tar termios unistd utime utmpx wordexp",
        # The C libraries of Linux, macOS and firmware
        "alloca availability byteswap cxxabi elf err error execinfo features getopt link malloc memory",
        "newlib paths picolibc reent syscall syslimits unwind xlocale",
        # Windows and Arduino, whose file systems ignore case
        "arduino concurrencysal conio corecrt crtdefs direct intrin io process sal share vadefs vcruntime",
        "corecrt_stdio_config corecrt_wstdlib mm_malloc pthread_signal pthread_time windows",
    ]
).split()


def identifier(text: str) -> str:
    """Where a script has no ASCII spelling, a checksum keeps different names apart."""
    composed = unicodedata.normalize("NFC", text)
    words = re.findall("[a-z0-9]+", _ascii(composed).lower())
    if any(map(_is_lost, composed)) or not (words or composed.isascii()):
        words.append(f"{zlib.crc32(composed.encode(errors='surrogatepass')):08x}")
        if len(words) == 1:
            return f"model_{words[0]}"
    name = "_".join(words)
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def c_name(text: str) -> str:
    name = identifier(text)
    return f"model_{name}" if name in _SYSTEM_HEADERS else name


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def _is_lost(character: str) -> bool:
    """A word stays legible without its punctuation, or a Latin letter such as ß."""
    if _ascii(character) or unicodedata.category(character)[0] in "PZ":
        return False
    return not unicodedata.name(character, "").startswith("LATIN")
