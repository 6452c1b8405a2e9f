"""The redaction step, which keeps credentials out of files, messages and cache keys."""

import base64
import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

REDACTED = "**********"
"""Equal to pydantic's mask for a `SecretStr`."""
MIN_MESSAGE_SECRET_LENGTH = 4
MIN_DOCUMENT_SECRET_LENGTH = 12
"""A shorter secret, such as `test` or `2048`, may equal a name or a number in a result."""

_SECRET_NAME = re.compile(
    r"(secret|passw(or)?d|passphrase|credentials?|authorization|cookie"
    r"|(api|access|auth|secret|private|subscription|licen[cs]e)key"
    r"|(api|access|auth|secret|private|bearer|refresh|session|security|hf|hub)token)s?$"
)
_MODEL_TERM = re.compile(
    r"(?<![a-z])(cls|class|patch(es)?|register|pool(ed|ing)?|mean|avg|average|max|first|last|mask"
    r"|pad|[be]os|sep|unk|start|end|special|distill(ation)?|prompt|placeholder|feature|cache)(?![a-z])"
)
_IDENTIFIER = re.compile(r"[<\[].*|(?!.*(secret|token))[a-z]{3,12}(_[a-z]{1,12}|_\d\d?)+")
_RANDOM_TEXT = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{12}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@|\bhttps?://([^\s/:@]{16,})@")
_PARAMETER = re.compile(r"(?:[?&](?=[\w.-]+=)|(?<!\S)--?)([\w.-]+)[= ](?!-)['\"]?([^\s&'\"]+)")
_remembered_secrets: set[str] = set()


def is_secret_name(name: object) -> bool:
    """Whether any text under `name` is secret. `X-Api-Key` and `apiKey` count as `api_key`."""
    return bool(_SECRET_NAME.search(re.sub(r"[-_]", "", str(name).lower())))


def is_secret_setting(name: object, value: object) -> bool:
    """Whether `value` is secret text. For other names in `token` or `key`, the value decides.

    Secrets stay out of cache keys, so `token: cls` and `output_key: logits` must not be secret.
    """
    if isinstance(value, list | tuple):
        return any(is_secret_setting(name, item) for item in value)
    if not isinstance(value, str):
        return False
    name = str(name).lower()
    if is_secret_name(name):
        return True
    if not name.endswith(("token", "key", "signature")) or _MODEL_TERM.search(name):
        return False
    if _RANDOM_TEXT.search(value):
        return True
    is_model_value = _MODEL_TERM.search(value.lower()) or _IDENTIFIER.fullmatch(value)
    return name.endswith("token") and len(value) >= 8 and not is_model_value


def is_secret_annotation(annotation: Any) -> bool:
    """Whether a field's type is `SecretStr`, or contains it, as `SecretStr | None` does."""
    return annotation is SecretStr or any(map(is_secret_annotation, get_args(annotation)))


def find_secrets(value: Any, name: object = "") -> list[str]:
    """Returns the secrets in JSON values, a plugin's fields, a URL or a list of arguments."""
    if isinstance(value, BaseModel | Mapping):
        return [secret for key, item in dict(value).items() for secret in find_secrets(item, key)]
    if isinstance(value, list | tuple):
        named_items = zip(value, _get_item_names(value, name), strict=False)
        return [secret for item, key in named_items for secret in find_secrets(item, key)]
    if isinstance(value, SecretStr):
        value, name = value.get_secret_value(), "secret"
    if not value or not isinstance(value, str):
        return []
    if is_secret_setting(name, value):
        return list({value, re.sub(r"(?i)^(bearer|basic|token) ", "", value)})
    embedded = [value[start:end] for start, end in _find_embedded_spans(value)]
    return list({*embedded, *map(unquote, embedded)})


def remember_secrets(secrets: Iterable[str]) -> None:
    """Hides these strings in all later messages and stored text of this process."""
    _remembered_secrets.update(secrets)


def redact_settings(value: Any, name: object = "") -> Any:
    """Returns a copy of JSON values with secrets hidden. An unset secret looks like a set one."""
    if isinstance(value, Mapping):
        return {key: redact_settings(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_settings, value, _get_item_names(value, name)))
    if is_secret_setting(name, value) or (value is None and is_secret_name(name)):
        return REDACTED
    return redact_document(_redact_embedded(value)) if isinstance(value, str) else value


def redact_text(text: str) -> str:
    """Hides the secrets in a log line or an error message."""
    return _redact_embedded(_redact_known(text, MIN_MESSAGE_SECRET_LENGTH))


def redact_document(text: str) -> str:
    """Hides the known secrets in a record or a rendered report, leaving its data intact."""
    return _redact_known(text, MIN_DOCUMENT_SECRET_LENGTH)


def _get_item_names(items: Iterable[object], list_name: object) -> list[object]:
    """The name that governs each item: the option before it, such as `--api-key`, or the list's."""
    options = (item if isinstance(item, str) and item.startswith("-") else None for item in items)
    return [list_name, *(option or list_name for option in options)]


def _find_embedded_spans(text: str) -> list[tuple[int, int]]:
    """Locates URL passwords, and the values of secret query parameters and command options."""
    spans = [match.span(match.lastindex or 0) for match in _URL_PASSWORD.finditer(text)]
    return spans + [m.span(2) for m in _PARAMETER.finditer(text) if is_secret_setting(m[1], m[2])]


def _redact_embedded(text: str) -> str:
    for start, end in sorted(_find_embedded_spans(text), reverse=True):
        text = text[:start] + REDACTED + text[end:]
    return text


def _redact_known(text: str, min_length: int) -> str:
    secrets = _remembered_secrets | _find_environment_secrets(tuple(os.environ.items()))
    for secret in sorted(secrets - {REDACTED}, key=len, reverse=True):
        if len(secret) >= min_length:
            text = _compile_secret_pattern(secret).sub(REDACTED, text)
    return text


@functools.lru_cache(maxsize=1)
def _find_environment_secrets(variables: tuple[tuple[str, str], ...]) -> set[str]:
    """Skips switches and file names, as in `USE_AUTH_TOKEN=true` or `CREDENTIALS=/etc/key.json`."""
    secrets = (secret.strip() for secret in find_secrets(dict(variables)))
    return {secret for secret in secrets if len(secret) >= 8 and not os.path.exists(secret)}


@functools.cache
def _compile_secret_pattern(secret: str) -> re.Pattern[str]:
    """Matches `secret` in any mix of escapes, in hexadecimal, and inside base64 text."""
    pattern = "".join(map(_build_character_pattern, secret))
    if len(secret) < MIN_DOCUMENT_SECRET_LENGTH:
        # A short secret must not match part of a word, a hash or a number.
        pattern = rf"(?<![^\W_])(?<!\d[.,]){pattern}(?![^\W_]|[.,]\d)"
    data = secret.encode(errors="replace")
    encodings = [data.hex(), data.hex().upper()]
    for offset in range(3):
        # Only the base64 digits that do not depend on the neighbouring bytes.
        digits = base64.b64encode(bytes(offset) + data).decode()
        encodings.append(digits[-(-offset * 4 // 3) : (offset + len(data)) * 4 // 3])
    encoded = (re.sub(r"[+/]", r"(?:[-+_]|\\\\?/|%2[BF])", text) for text in encodings)
    return re.compile("|".join([pattern, *(encoded if len(data) >= 8 else ())]))


def _build_character_pattern(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    backslash = rf"\\{{1,8}}(?:[xu]0*{ord(character):x}|[nrt]|[a-z]+\{{\}})"
    literal = "[ +]" if character == " " else re.escape(character)
    return rf"(?i:{percent}|&#?\w+;|{backslash}|\\{{0,8}}{literal})"
