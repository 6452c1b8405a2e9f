"""Reads and validates a file's C2PA manifests, with no network request."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

_OFFLINE_SETTINGS = {
    "verify": {"remote_manifest_fetch": False, "ocsp_fetch": False},
    "core": {"allowed_network_hosts": []},
}


@dataclass(frozen=True)
class C2paReport:
    state: str
    """`valid` if signature and content are intact, whoever signed; `trusted` if the signer is on a
    trust list too; `invalid`; `remote` if the file only links to a manifest; or `unreadable`."""
    signer: str | None = None
    """The organisation in the active manifest's certificate."""
    claim_generator: str | None = None
    """The software that wrote the active manifest."""
    digital_source_types: tuple[str, ...] = ()
    """From all manifests, those of the image's ingredients included."""
    failures: tuple[str, ...] = ()
    """C2PA's status codes, such as `assertion.dataHash.mismatch`, or the reader's error."""


def read_c2pa(data: bytes) -> C2paReport | None:
    """None if the file has no manifest."""
    import c2pa

    try:
        with c2pa.Reader(io.BytesIO(data), context=_create_context()) as reader:
            store = json.loads(reader.json())
    except (c2pa.C2paError.ManifestNotFound, c2pa.C2paError.NotSupported):
        return None
    except c2pa.C2paError as error:
        # c2pa-python does not map the native "Remote:" error to its `RemoteManifest` class.
        if str(error).startswith("Remote"):
            return C2paReport("remote")
        # The reader also rejects damaged containers that never held a manifest.
        return C2paReport("unreadable", failures=(str(error),)) if b"c2pa" in data else None
    active = store["manifests"].get(store.get("active_manifest"), {})
    generator, *_ = active.get("claim_generator_info") or [{}]
    return C2paReport(
        store.get("validation_state", "invalid").lower(),
        active.get("signature_info", {}).get("issuer"),
        generator.get("name") or active.get("claim_generator"),
        tuple(dict.fromkeys(_iter_source_types(store["manifests"]))),
        tuple(dict.fromkeys(status["code"] for status in store.get("validation_status", ()))),
    )


@cache
def _create_context() -> Any:
    import c2pa

    return c2pa.Context.from_dict(_OFFLINE_SETTINGS)


def _iter_source_types(value: Any) -> Iterator[str]:
    """Actions, their templates, ingredients and IPTC assertions may each state one."""
    items = value.items() if isinstance(value, dict) else (("", item) for item in value)
    for key, item in items:
        if isinstance(item, dict | list):
            yield from _iter_source_types(item)
        elif isinstance(item, str) and key.replace("_", "").lower().endswith("digitalsourcetype"):
            yield item.rpartition("/")[2]
