"""List the names that C's headers take, so that exported headers can avoid them.

Run it from the repository's root, on Linux with gcc and clang: python scripts/c_names.py [CLANG]
"""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

# ISO C's headers, and the two of POSIX that C++'s library brings in.
HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar
    wchar wctype pthread unistd
"""
SOURCE = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
OTHERS = {"main", "std", "bind", "open", "wait"}
CLANG = sys.argv[1] if sys.argv[1:] else "clang"
FOLDER = Path("irlab/backends/cpu")


def run(compiler: str, *options: str) -> str:
    command = [compiler, "-x", "c", "-std=gnu17", "-D_GNU_SOURCE", *options, "-"]
    return subprocess.run(command, input=SOURCE, capture_output=True, text=True, check=True).stdout


def declared() -> set[str]:
    """Functions, variables, types and the members of enumerations."""
    top = json.loads(run(CLANG, "-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    members = [x for node in top if node["kind"] == "EnumDecl" for x in node["inner"]]
    names = {x["name"] for x in (*top, *members) if "name" in x and x["kind"] != "RecordDecl"}
    # The headers show gcc more functions than they show clang.
    return names | set(re.findall(r"\bextern [\w\s*]*?(\w+) \(", run("gcc", "-E", "-P")))


def write(kind: str, names: set[str]) -> None:
    unreserved = sorted(name for name in names if not re.search(r"^_[A-Z_]|_t$|_(MAX|MIN)$", name))
    (FOLDER / f"c_{kind}.txt").write_text(textwrap.fill(" ".join(unreserved), 100) + "\n", "utf-8")


macros = re.findall(
    r"^#define (\w+)(\(?)", run("gcc", "-E", "-dM") + run(CLANG, "-E", "-dM"), re.MULTILINE
)
write("macros", {name for name, parenthesis in macros if not parenthesis})
# A macro with arguments replaces only a name that a parenthesis follows: a function's.
with_arguments = {name for name, parenthesis in macros if parenthesis}
write("declared", declared() | with_arguments | OTHERS)
