"""Reading a header with libclang, which is a library: no compiler and no CANN need be installed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from npuverify.core.errors import InputError, choices
from npuverify.tiling.headers.layout import HeaderField, HeaderStruct

try:
    from clang import cindex
    from clang.cindex import CursorKind, TokenKind, TranslationUnit, TypeKind
except ImportError:
    raise InputError("reading a tiling header needs libclang: pip install libclang") from None

PRELUDE = Path(__file__).with_name("prelude.h")
# The same target everywhere, and none of this machine's headers, so that every machine finds the same layout.
ARGUMENTS = ["-xc++", "-std=c++17", "--target=aarch64-linux-gnu", "-nostdinc", "-ferror-limit=0", "-fno-spell-checking"]
KEEP_GOING = 0x200  # past an #include that is not found
MAX_BYTES = 2 << 20
MAX_FIELDS = 10_000

# The size and the alignment of each struct in CANN's kernel_tiling.h. Only CANN reads the members, so they are skipped.
CANN_STRUCTS = {
    "TCubeTiling": (200, 4),
    "Mc2InitTiling": (64, 1),
    "Mc2CcTiling": (280, 1),
    "Mc2ServerCfg": (16, 4),
    "Mc2HcommCfg": (280, 4),
    "SoftMaxTiling": (64, 4),
    "LogSoftMaxTiling": (64, 4),
    "BatchNormTiling": (80, 4),
    "DeepNormTiling": (104, 4),
    "GroupNormTiling": (120, 4),
    "LayerNormTiling": (104, 4),
    "LayerNormSeparateTiling": (104, 4),
    "LayerNormGradTiling": (120, 4),
    "LayerNormGradBetaTiling": (80, 4),
    "RmsNormTiling": (48, 4),
    "PadTiling": (104, 4),
    "UnPadTiling": (32, 4),
    "TopkTiling": (112, 4),
    "ConfusionTransposeTiling": (72, 4),
}
IN_OTHER_RELEASES = {"Mc2CcTiling": (512, 1)}

CONDITIONS = ("if", "ifdef", "ifndef", "elif")
ALIASES = (CursorKind.TYPEDEF_DECL, CursorKind.TYPE_ALIAS_DECL)
RECORDS = (CursorKind.STRUCT_DECL, CursorKind.CLASS_DECL)
SCOPES = (CursorKind.NAMESPACE, CursorKind.LINKAGE_SPEC)
METHODS = (CursorKind.CXX_METHOD, CursorKind.CONSTRUCTOR, CursorKind.DESTRUCTOR, CursorKind.FUNCTION_TEMPLATE)
NAMES_OF_OTHERS = (CursorKind.TYPE_REF, CursorKind.DECL_REF_EXPR, CursorKind.TEMPLATE_REF)
NUMBER_KINDS = {
    "int": (TypeKind.CHAR_S, TypeKind.SCHAR, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.LONGLONG),
    "uint": (TypeKind.CHAR_U, TypeKind.UCHAR, TypeKind.USHORT, TypeKind.UINT, TypeKind.ULONG, TypeKind.ULONGLONG),
    "float": (TypeKind.HALF, TypeKind.FLOAT, TypeKind.DOUBLE),
}


def read_header(reference: str) -> HeaderStruct:
    """`reference` is `FILE.h`, or `FILE.h:Struct` where the file has several tiling structs."""
    file, _, wanted = (reference, "", "") if Path(reference).is_file() else reference.partition(":")
    header = CppHeader(Path(file))
    name = wanted or header.main_struct()
    struct = header.layout(name)
    other = CppHeader(Path(file), CANN_STRUCTS | IN_OTHER_RELEASES).layout(name)
    return struct if other == struct else replace(struct, in_other_releases=other)


class CppHeader:
    def __init__(self, path: Path, cann_structs: Mapping[str, tuple[int, int]] = CANN_STRUCTS) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such header")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the {MAX_BYTES >> 20} MiB accepted for a header")
        self.path = path
        own = set(_types_defined_in(_parsed(path, {}).cursor))  # a header may have an RmsNormTiling of its own
        unit = _parsed(path, {name: form for name, form in cann_structs.items() if name not in own})
        self._unit = unit  # its diagnostics and cursors point into it
        self._errors = [found for found in unit.diagnostics if found.severity >= cindex.Diagnostic.Error]
        self.structs = {struct.type.spelling: struct for struct in _structs_in(unit.cursor, unit.spelling)}

    def outermost_structs(self) -> list[str]:
        """These are no part of another struct. If some have `Tiling` in their name, only those count."""
        parts = {part.get_usr() for struct in self.structs.values() for part in _needed_by(struct)[1:]}
        outermost = [name for name, struct in self.structs.items() if struct.get_usr() not in parts]
        for word in ("tilingdata", "tiling"):
            named = [name for name in outermost if word in self.structs[name].spelling.lower()]
            if named:
                return named
        return outermost

    def main_struct(self) -> str:
        candidates = self.outermost_structs()
        if not candidates:
            first = next((found for found in self._errors if "file not found" not in found.spelling), None)
            cause = f" The first error is on line {first.location.line}: {first.spelling}." if first else ""
            raise InputError(
                f"{self.path}: defines no struct with fields.{cause} Accepted: a struct that is no template"
            )
        if len(candidates) > 1:
            raise InputError(
                f"{self.path}: name one struct, as {self.path.name}:NAME. Accepted: {', '.join(candidates)}"
            )
        return candidates[0]

    def layout(self, name: str) -> HeaderStruct:
        matches = [struct for full, struct in self.structs.items() if name in (full, struct.spelling)]
        matches = matches or list(_structs_called(name, self._unit.cursor))[:1]
        if len(matches) != 1:
            raise InputError(f"{self.path}: name one struct, as {self.path.name}:NAME. {choices(name, self.structs)}")
        struct = matches[0]
        self._check_understood(struct)
        fields = []
        for field in _members(struct.type, "", 0):
            fields.append(field)
            if len(fields) > MAX_FIELDS:
                _refuse(struct, f"has more than the {MAX_FIELDS:,} fields accepted")
        return HeaderStruct(name=struct.spelling, nbytes=struct.type.get_size(), fields=tuple(fields))

    def _check_understood(self, struct: Any) -> None:
        """After an error the parser guesses, so nothing that the layout rests on may hold one."""
        for declaration in _needed_by(struct):
            methods = [child for child in declaration.get_children() if child.kind in METHODS]
            for error in self._errors:
                is_in_method = any(_lies_in(error, method) for method in methods)
                if _lies_in(error, declaration) and not is_in_method and not _is_in_default_value(error, declaration):
                    raise InputError(
                        f"{error.location.file}:{error.location.line}: {error.spelling}. Only this header and the "
                        "files that it includes by a relative path are read"
                    )
            self._check_conditions(declaration)
        if struct.type.get_size() < 0:
            _refuse(struct, "has a size that cannot be worked out")

    def _check_conditions(self, declaration: Any) -> None:
        """A macro from a file that is not read, or from the compiler's options, may add or remove a field."""
        tokens = [token for token in declaration.get_tokens() if token.kind is not TokenKind.COMMENT]
        methods = [child for child in declaration.get_children() if child.kind in METHODS]
        for mark, directive in pairwise(tokens):
            if mark.kind is not TokenKind.PUNCTUATION or mark.spelling != "#" or directive.spelling not in CONDITIONS:
                continue
            line = [token for token in tokens if token.location.line == mark.location.line][2:]
            names = {token.spelling for token in line if token.kind is TokenKind.IDENTIFIER} - {"defined"}
            unknown = sorted(names - self._macros)
            if unknown and not any(_lies_in(mark, method) for method in methods):
                raise InputError(
                    f"{mark.location.file}:{mark.location.line}: the fields depend on {unknown[0]}, which no file that "
                    "was read defines. Accepted: a header that defines it, or that has no such condition"
                )

    @cached_property
    def _macros(self) -> set[str]:
        children = self._unit.cursor.get_children()
        return {child.spelling for child in children if child.kind is CursorKind.MACRO_DEFINITION}


def _parsed(path: Path, cann_structs: Mapping[str, tuple[int, int]]) -> Any:
    prelude = PRELUDE.read_text(encoding="utf-8")
    for name, (size, alignment) in cann_structs.items():
        prelude += f"namespace AscendC::tiling {{ struct alignas({alignment}) {name} {{ struct {{}} _[{size}]; }}; }}\n"
        prelude += f"using AscendC::tiling::{name};\nnamespace optiling {{ using ::{name}; }}\n"
    options = TranslationUnit.PARSE_SKIP_FUNCTION_BODIES | TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | KEEP_GOING
    arguments = [*ARGUMENTS, "-include", str(PRELUDE)]
    try:
        return cindex.Index.create().parse(str(path.absolute()), arguments, [(str(PRELUDE), prelude)], options)
    except cindex.TranslationUnitLoadError:
        raise InputError(f"{path}: cannot be read as C++") from None


def _types_defined_in(scope: Any) -> Iterator[str]:
    """An alias of one of CANN's structs does not count: without CANN, it names no struct."""
    for child in scope.get_children():
        is_alias = child.kind in ALIASES and child.underlying_typedef_type.get_canonical().kind is TypeKind.RECORD
        if child.kind in SCOPES:
            yield from _types_defined_in(child)
        elif is_alias or (child.kind in (*RECORDS, CursorKind.CLASS_TEMPLATE) and child.is_definition()):
            yield child.spelling


def _structs_in(scope: Any, file: str) -> Iterator[Any]:
    for child in scope.get_children():
        if str(child.location.file) != file:
            continue
        if child.kind in SCOPES:
            yield from _structs_in(child, file)
        elif child.kind in RECORDS and child.is_definition():
            parts = (CursorKind.FIELD_DECL, CursorKind.CXX_BASE_SPECIFIER)
            if any(member.kind in parts for member in child.get_children()) and not _is_host_code(child):
                yield child


def _structs_called(name: str, scope: Any) -> Iterator[Any]:
    """A struct may also lie in an included file, or be named through a typedef."""
    for child in scope.get_children():
        if child.kind in SCOPES:
            yield from _structs_called(name, child)
        elif child.kind in (*RECORDS, *ALIASES) and child.spelling == name:
            declaration = child.type.get_canonical().get_declaration()
            if declaration.kind in RECORDS and declaration.is_definition():
                yield declaration


def _is_in_default_value(error: Any, declaration: Any) -> bool:
    """An error in a default value, such as `= UINT64_MAX`, cannot change the layout."""
    for member in declaration.get_children():
        if member.kind is CursorKind.FIELD_DECL and member.location.offset < error.location.offset:
            between = _words_in(declaration, member.location.offset, error.location.offset)
            if between[1:2] in (["="], ["{"]) and ";" not in between:
                return True
    return False


def _words_in(cursor: Any, start: int = 0, stop: int = MAX_BYTES) -> list[str]:
    """Comments and literals are left out, since they may be in any encoding."""
    tokens = [token for token in cursor.get_tokens() if token.kind not in (TokenKind.COMMENT, TokenKind.LITERAL)]
    return [token.spelling for token in tokens if start <= token.location.offset < stop]


def _is_host_code(record: Any) -> bool:
    """A tiler class, unlike the data that it fills in, has pointers, virtual functions or a constructor's arguments."""
    return "tilingdata" not in record.spelling.lower() and any(
        (member.kind is CursorKind.FIELD_DECL and member.type.kind in (TypeKind.POINTER, TypeKind.LVALUEREFERENCE))
        or (member.kind is CursorKind.CONSTRUCTOR and any(True for _ in member.get_arguments()))
        or (member.kind in METHODS and member.is_virtual_method())
        for member in record.get_children()
    )


def _needed_by(struct: Any) -> list[Any]:
    """Return the struct, and then every type and constant that its fields mention, however indirectly."""
    needed = [struct]
    for declaration in needed:
        for child in declaration.get_children():
            for cursor in () if child.kind in METHODS else child.walk_preorder():
                other = cursor.referenced if cursor.kind in NAMES_OF_OTHERS else None
                if other is not None and other not in needed:
                    needed.append(other)
    return needed


def _lies_in(error: Any, cursor: Any) -> bool:
    start = cursor.extent.start
    if str(error.location.file) != str(start.file):
        return False
    return start.line <= error.location.line <= cursor.extent.end.line


def _members(record: Any, prefix: str, offset: int) -> Iterator[HeaderField]:
    declaration = record.get_declaration()
    children = list(declaration.get_children())
    bases = [child for child in children if child.kind is CursorKind.CXX_BASE_SPECIFIER]
    if len(bases) > 1 or any(child.kind in METHODS and child.is_virtual_method() for child in children):
        _refuse(
            declaration, "has virtual functions or several base classes. Accepted: plain data, with one base at most"
        )
    for base in bases:
        if "virtual" in _words_in(base):
            _refuse(declaration, "has a virtual base class. Accepted: plain data")
        yield from _members(base.type.get_canonical(), prefix, offset)
    for member in record.get_fields():
        if member.is_bitfield():
            _refuse(member, "is a bit field. Accepted: whole numbers, floats, arrays and structs")
        is_inline = member.is_anonymous() and not member.spelling.isidentifier()
        name = (
            prefix.removesuffix(".")
            if is_inline or record.spelling.startswith("std::array<")
            else prefix + member.spelling
        )
        yield from _fields(member, member.type.get_canonical(), name, offset + member.get_field_offsetof() // 8)


def _fields(member: Any, kind: Any, name: str, offset: int) -> Iterator[HeaderField]:
    shape = []
    element = kind
    while element.kind is TypeKind.CONSTANTARRAY:
        shape.append(element.element_count)
        element = element.element_type
    if element.kind is not TypeKind.RECORD:
        yield HeaderField(name=name, dtype=_dtype(member, element), offset=offset, shape=tuple(shape))
    elif not shape:
        yield from _members(element, f"{name}." if name else "", offset)
    elif kind.element_count > MAX_FIELDS:
        _refuse(member, f"has more than the {MAX_FIELDS:,} fields accepted")
    else:
        for index in range(kind.element_count):
            start = offset + index * kind.element_type.get_size()
            yield from _fields(member, kind.element_type, f"{name}[{index}]", start)


def _dtype(member: Any, kind: Any) -> str:
    if kind.kind is TypeKind.ENUM:
        kind = kind.get_declaration().enum_type.get_canonical()
    if kind.kind is TypeKind.BOOL:
        return "bool"
    family = next((family for family, kinds in NUMBER_KINDS.items() if kind.kind in kinds), None)
    if family is None:
        _refuse(member, f"has type {kind.spelling}. Accepted: whole numbers, floats, enums, arrays and structs")
    return f"{family}{8 * kind.get_size()}"


def _refuse(cursor: Any, problem: str) -> NoReturn:
    raise InputError(f"{cursor.location.file}:{cursor.location.line}: {cursor.spelling} {problem}")
