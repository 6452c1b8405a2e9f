import base64
import html
import json
import random
import string
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import aigc_bench
from aigc_bench.io import redaction
from aigc_bench.io.redaction import REDACTED, redact_document, redact_settings, redact_text
from mock_vendor import PLUGIN as HTTP_PLUGIN
from mock_vendor import serve_vendor
from support import count_computed, write_text

ENCODERS = [
    *(str, repr, ascii, quote, quote_plus, html.escape, json.dumps),
    lambda text: json.dumps(json.dumps(text)).replace("/", "\\/"),
    lambda text: quote(quote(text, safe="")),
    lambda text: text.encode().hex(),
    lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
    lambda text: base64.urlsafe_b64encode(f"{text}:".encode()).decode(),
    lambda text: base64.b64encode(f":{text}".encode()).decode(),
]
LEAKING_PLUGIN = """
import json, os, sys
from urllib.parse import quote
from aigc_bench import Detector, hookimpl
from aigc_bench.sdk import logger
from aigc_bench_detectors import CommandDetector

class Leak(Detector):
    api_token: str
    hf_token: str
    token: str
    secret_key: str
    access_key: str
    proxy: str
    endpoint: str
    headers: dict[str, str]
    arguments: list[str]
    fails: bool

    def score(self, batch):
        values = dict(self) | {"variable": os.environ["LEAK_API_KEY"]}
        text = f"{values} {json.dumps(values)} {quote(self.token)}"
        logger.warning(text)
        if self.fails:
            raise OSError(text)
        return batch.seeds

class Child(CommandDetector):
    def command(self):
        code = "import sys; sys.exit(' ' * 280 + sys.argv[2] + '\\\\n' + repr(sys.argv))"
        return [sys.executable, "-S", "-c", code, "--api-key", os.environ["CHILD_ARGUMENT"]]

@hookimpl
def aigc_bench_detectors():
    return {"leak": Leak, "child": Child}
"""

PLUGIN = """
from urllib.parse import quote
from pydantic import SecretStr
from aigc_bench import Degradation, Detector, hookimpl

class Vendor(Detector):
    declares_all_inputs = True
    vendor_api_key: str
    token: SecretStr = SecretStr("")
    headers: dict[str, str] = {}
    fails: bool = False

    def score(self, batch):
        if self.fails or not self.vendor_api_key.startswith("hush"):
            secrets = [self.vendor_api_key, self.token.get_secret_value(), *self.headers.values()]
            raise OSError(f"refused {secrets} at ?key={quote(self.vendor_api_key, safe='')}")
        return batch.seeds

class Upload(Degradation):
    declares_all_inputs = True
    password: str

    def apply(self, image, rng):
        return image

@hookimpl
def aigc_bench_detectors():
    return {"vendor": Vendor}

@hookimpl
def aigc_bench_degradations():
    return {"upload": Upload}
"""
SUITE = """
data: data
conditions: [clean, {use: upload, password: hush-1}]
detectors:
  - use: vendor
    vendor_api_key: hush/2
    token: hush-3
    headers: {X-Api-Key: hush-4}
    fails: [false, true]
"""


@pytest.fixture(autouse=True)
def _forget_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered_secrets", set())


@pytest.fixture
def run_command(data, cli):
    write_text(Path("in/s.yaml"), SUITE.replace("data: data", "data: ../data"))
    plugin = write_text(Path("in/p.py"), PLUGIN)

    def call(*arguments):
        status, out, err = cli(*arguments, "--plugin", plugin)
        written = [p for p in Path().rglob("*") if p.is_file() and p.parts[0] != "in"]
        assert "hush" not in out + err
        assert not [path for path in written if b"hush" in path.read_bytes() + bytes(path)]
        return status, err

    return call


def test_no_secret_reaches_a_file_a_message_or_a_key(run_command):
    status, err = run_command("run", "in/s.yaml", "--out", "a")
    assert status == 1 and "refused" in err
    run_command("run", "in/s.yaml", "--out", "b", "--set", "vendor.vendor_api_key=hush-5")
    assert count_computed(aigc_bench.open_run("b"))["vendor-False"] == 0


@pytest.mark.parametrize(
    "setting", ["token=[hush-6, hush-7]", "token={hush-8: 1}", "api_key=hush: ["]
)
def test_an_invalid_secret_setting_is_not_quoted(run_command, setting):
    assert run_command("check", "in/s.yaml", "--set", f"vendor.{setting}")[0] == 2


def test_a_saved_model_is_given_its_secret_again(run_command):
    assert run_command("train", "in/s.yaml", "--detector", "vendor-False", "--out", "m")[0] == 0
    status, err = run_command("detect", "data", "--model", "m")
    assert status == 2 and "needs the setting 'vendor_api_key'" in err
    assert run_command("detect", "data", "--model", "m", "--set", "vendor_api_key=hush-9")[0] == 0
    assert run_command("detect", "data", "--model", "m", "--set", "fails=true")[0] == 2


@pytest.mark.parametrize("seed", range(2))
def test_planted_secrets_reach_no_output(seed, data, cli, monkeypatch):
    rng, fragments = random.Random(seed), []

    def plant():
        parts = ["".join(rng.choices(string.ascii_letters + string.digits, k=12)) for _ in "ab"]
        fragments.extend(parts)
        return rng.choice('/+=_&<"\\é').join(parts)

    settings = {
        name: plant() for name in ("api_token", "hf_token", "token", "secret_key", "access_key")
    }
    settings |= {
        "proxy": f"http://user:{quote(plant(), safe='')}@127.0.0.1",
        "endpoint": f"http://127.0.0.1/?v=2&access_token={quote(plant(), safe='')}",
        "headers": {"Authorization": f"Bearer {plant()}"},
        "arguments": ["--password", plant(), f"--api-key={quote(plant(), safe='')}"],
        "fails": [False, True],
    }
    detectors = [{"use": "leak", **settings}, "child", "vendor"]
    write_text(Path("in/s.yaml"), yaml.safe_dump({"data": "../data", "detectors": detectors}))
    plugins = [
        f"--plugin={write_text(Path(f'in/{name}.py'), code)}"
        for name, code in [("leak", LEAKING_PLUGIN), ("service", HTTP_PLUGIN)]
    ]
    with serve_vendor() as vendor:
        secrets = {name: plant() for name in ("LEAK_API_KEY", "CHILD_ARGUMENT", "VENDOR_KEY")}
        for name, value in (vendor.environment | secrets).items():
            monkeypatch.setenv(name, value)
        echoes = [encode(secrets["VENDOR_KEY"]) for encode in ENCODERS]
        # The padding puts some of the echoes across the end of the quoted excerpt.
        vendor.script.extend((400, {}, "x" * rng.choice([0, 185]) + f" {echo}") for echo in echoes)
        results = [cli("run", "in/s.yaml", "--out", "a", "--workers", "0", "-v", *plugins)]
    results += [cli("check", "in/s.yaml", *plugins), cli("report", "a"), cli("compare", "a", "a")]
    assert [status for status, _, _ in results[:2]] == [1, 0]
    assert len(aigc_bench.open_run("a").failed) == 3 and Path("a/report.html").exists()
    files = [p for p in Path().rglob("*") if p.is_file() and p.parts[0] not in ("in", "data")]
    outputs = {str(path): path.read_bytes().decode("latin-1") for path in files}
    for name, text in (outputs | {"terminal": str(results)}).items():
        assert not [part for part in fragments + echoes if part[:12] in text], name


@given(st.text(string.printable.strip() + " é", min_size=1, max_size=6), st.sampled_from(ENCODERS))
def test_a_secret_is_hidden_in_every_encoding(middle, encode):
    redaction.remember_secrets([secret := f"Zq81xv{middle}Kd03mw"])
    for redact in (redact_text, redact_document):
        assert len(redact(f"<{encode(secret)}>").replace(REDACTED, "")) <= 13


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 77, "class_token": True, "token": 0, "tokenizer": "openai/clip-vit-b32"},
        {"token": "cls", "pool_token": "global_descriptor", "pad_token": "<|endoftext|>"},
        {"token": ["mean-of-patches", "global_descriptor", "register"], "key": "logits"},
        {"output_key": "blocks.11.norm1", "cache_key": "5891b5b522d5df086d0ff0b110fbd9d2"},
        {
            "url": "https://user@127.0.0.1:8000/a@b?model=2",
            "arguments": ["--max-tokens", "100000000"],
        },
    ],
)
def test_other_settings_stay_in_the_cache_key(settings):
    assert redact_settings(settings) == settings


def test_only_the_password_of_a_url_is_hidden():
    assert redact_settings({"url": "http://me:p@ss@a/v1"}) == {"url": f"http://me:{REDACTED}@a/v1"}


def test_short_secrets_corrupt_no_number_hash_or_name(monkeypatch):
    monkeypatch.setenv("USE_AUTH_TOKEN", "true")
    redaction.remember_secrets(["2048", "test"])
    document = '{"split": "test", "count": 2048, "ok": true}'
    message = "AUC 0.2048 of latest, ab2048cd: true"
    assert redact_document(document) == document and redact_text(message) == message
    assert redact_text("wrong PIN 2048.") == f"wrong PIN {REDACTED}."
