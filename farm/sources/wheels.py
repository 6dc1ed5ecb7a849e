"""A vLLM that the user built. It is too large to travel, so a node reads it from the same path."""

import hashlib
import zipfile
import zlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from farm.schema.errors import incomplete
from farm.sources.reading import Unreadable, read_bytes

SUFFIX = ".whl"
MAX_GIB = 4  # Packed or unpacked.
_BROKEN = (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


class Wheel(BaseModel):
    model_config = ConfigDict(frozen=True)
    path: str
    sha256: str

    @classmethod
    def at(cls, path: Path) -> Self:
        read_bytes(path, 0)  # It must be a regular file.
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                if "vllm/__init__.py" not in archive.namelist():
                    raise Unreadable(f"{path} is not a wheel of vLLM: it has no vllm/__init__.py")
                unpacked = sum(member.file_size for member in archive.infolist())
                if max(unpacked, path.stat().st_size) > MAX_GIB * 2**30:
                    raise Unreadable(f"{path} is over the limit of {MAX_GIB} GiB")
                file.seek(0)
                return cls(path=str(path), sha256=hashlib.file_digest(file, "sha256").hexdigest())
        except _BROKEN as error:
            raise Unreadable(f"cannot read the wheel {path}: {error}") from None

    def unpack(self, folder: Path) -> None:
        try:
            if self.at(Path(self.path)) != self:
                raise Unreadable(f"{self.path} has changed since it was submitted")
            with zipfile.ZipFile(self.path) as archive:
                archive.extractall(folder)
        except (Unreadable, *_BROKEN) as error:
            raise incomplete(f"the node that verifies it needs the wheel: {error}") from None
