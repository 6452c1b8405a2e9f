import hashlib
from dataclasses import replace

import pytest

from aigc_bench.data.sources.remote import Address
from mock_hub import serve_hub


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Redirects every download to a loopback server, so that no test reaches a real host."""
    locate = Address.locate

    def locate_on_loopback(address, name, cache):
        if not address.url.startswith(mock.url):
            file = (address.name or address.url).rpartition("/")[2]
            md5 = hashlib.md5(mock.plain.get(file, b"")).hexdigest()
            address = replace(address, url=f"{mock.url}/files/{file}", md5=md5, sha256=None)
        return locate(address, name, cache)

    monkeypatch.setattr(Address, "locate", locate_on_loopback)
    with serve_hub(monkeypatch, tmp_path) as mock:
        yield mock
