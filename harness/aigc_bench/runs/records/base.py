"""Base classes of the stored records, and their format version."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from aigc_bench.io.errors import InputError
from aigc_bench.io.files import read_text, restore_interrupted
from aigc_bench.io.redaction import redact_document, redact_settings

FORMAT_VERSION = 1
Settings = Annotated[dict[str, Any], BeforeValidator(redact_settings)]
"""A plugin's `use` and its own settings. Secrets that an older release stored are hidden too."""


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )


class StoredRecord(Record):
    """The root object of a JSON file that later releases must open."""

    format: Literal["aigc-bench"] = "aigc-bench"
    format_version: int = FORMAT_VERSION
    created: str
    versions: dict[str, str]
    device: str
    precision: str

    @classmethod
    def read(cls, path: Path) -> Self:
        restore_interrupted(path.parent)
        message = f"{path} is damaged, or is not from aigc-bench"
        try:
            content = json.loads(read_text(path))
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade aigc-bench."
                )
            return cls.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            location = ".".join(map(str, problem["loc"]))
            raise InputError(f"{message} ({location}: {problem['msg']}). Restore it.") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{message}. Restore it.") from None

    def to_json(self) -> str:
        return redact_document(json.dumps(self.model_dump(), indent=1))
