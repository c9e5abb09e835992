"""The first bytes of golden.h5, which HDF5 leaves to the user: the format's number, and a checksum of the rest."""

from pathlib import Path

from npuverify.bundle.model import FORMAT
from npuverify.core.errors import InputError
from npuverify.core.files import checksum

SEAL_BYTES = 512
OPENING = b"npuverify golden, format "


def make_seal(version: int, digest: str) -> bytes:
    return (OPENING + f"{version}, xxh3 {digest}\n".encode()).ljust(SEAL_BYTES, b"\0")


def is_sealed(path: Path) -> bool:
    return _first_bytes(path).startswith(OPENING)


def check_seal(path: Path) -> None:
    """This must come before HDF5 sees a byte, since it does not survive every kind of damage."""
    found = _first_bytes(path)
    if not found.startswith(OPENING):
        raise InputError(f"{path}: not a golden.h5 of npuverify, or damaged. `npuverify gen` writes one")
    stated = found.removeprefix(OPENING).partition(b",")[0]
    version = int(stated) if stated.isdigit() else 0
    if version > FORMAT:
        raise InputError(f"{path}: has format {version}, and this npuverify reads up to {FORMAT}. Upgrade npuverify")
    if version == 0 or found != make_seal(version, checksum(path, skip=SEAL_BYTES)):
        raise InputError(f"{path}: damaged, truncated or edited: its checksum does not match. Generate it again")


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(SEAL_BYTES)
