"""Read every tiling header under some folders, and check the layouts against g++. Usage: headers.py FOLDER...

A tiling header has a BEGIN_TILING_DATA_DEF block, or defines a struct or class whose name holds `TilingData`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.tiling.headers.layout import HeaderStruct
from npuverify.tiling.headers.parse import CppHeader

DEFINES_TILING = re.compile(
    r"^\s*BEGIN_TILING_DATA_DEF\(|\b(struct|class)\s+\w*TilingData\w*\s*(:[^;{]*)?\{", re.MULTILINE
)
# For g++: CANN's rule for these blocks, written apart from the one under test.
MACROS = """
#include <array>
#include <cstddef>
#include <cstdint>
#define BEGIN_TILING_DATA_DEF(name) struct __attribute__((aligned(8))) name {
#define TILING_DATA_FIELD_DEF(type, name) type name;
#define TILING_DATA_FIELD_DEF_ARR(type, count, name) type name[count];
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) type name __attribute__((aligned(8)));
#define END_TILING_DATA_DEF };
#define REGISTER_TILING_DATA_CLASS(...)
namespace AscendC { namespace tiling { struct TCubeTiling { int32_t members[50]; }; } }
using AscendC::tiling::TCubeTiling;
struct SoftMaxTiling { uint32_t members[16]; };
struct Mc2InitTiling { uint8_t members[64]; };
struct Mc2CcTiling { uint8_t members[280]; };
"""


def check_with_compiler(path: Path, structs: dict[str, HeaderStruct]) -> str:
    """`equal`, `different`, or `not compiled` where the header needs more than the standard library."""
    lines = [MACROS, *(line for line in path.read_text(errors="replace").splitlines() if "#include" not in line)]
    for name, struct in structs.items():
        lines.append(f'static_assert(sizeof({name}) == {struct.nbytes}, "DIFFERENT");')
        lines += [f'static_assert(offsetof({name}, {f.name}) == {f.offset}, "DIFFERENT");' for f in struct.fields]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "check.cpp")
        source.write_text("\n".join(lines))
        command = ["g++", "-std=c++17", "-fsyntax-only", "-fno-access-control", "-w", str(source)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    errors = [line for line in done.stderr.splitlines() if " error: " in line]
    if not errors:
        return "equal"
    return "different" if all("DIFFERENT" in line for line in errors) else "not compiled"


def main(folders: list[str]) -> int:
    paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.h"))]
    paths = [path for path in paths if DEFINES_TILING.search(path.read_text(errors="replace"))]
    outcomes = []
    for path in paths:
        try:
            header = CppHeader(path)
            structs = {name: header.layout(name) for name in header.outermost_structs() or [header.main_struct()]}
        except InputError as error:
            print(f"refused: {error}")
            outcomes.append("refused")
            continue
        outcomes.append(check_with_compiler(path, structs))
        if outcomes[-1] == "different":
            print(f"different from g++: {path}")
    read = len(paths) - outcomes.count("refused")
    print(f"{read} of {len(paths)} headers read ({read / len(paths):.1%})")
    print(f"g++ compiles {read - outcomes.count('not compiled')} of those; {outcomes.count('different')} differ")
    return "different" in outcomes


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
