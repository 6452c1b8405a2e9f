import json
import shutil

import pytest

from aigc_bench import InputError
from aigc_bench.cache.keys import find_undeclared_plugins
from aigc_bench.io.redaction import REDACTED
from aigc_bench.suite.load import load_model_suite, load_suite
from aigc_bench.suite.shipped import list_shipped_suites
from aigc_bench.suite.yaml_file import SourceLocation, parse_yaml
from support import ROOT, SAMPLER, write_text


@pytest.fixture
def load(tmp_path):
    return lambda text, **overrides: load_suite(
        write_text(tmp_path / "s.yaml", text), data=".", **overrides
    )


def test_default_suite_conditions():
    suite = load_suite("robustness")
    assert " ".join(condition.name for condition in suite.conditions) == (
        "clean jpeg-90 jpeg-70 jpeg-50 jpeg-10 blur-0.5 blur-1 blur-2 downscale-0.5 "
        "downscale-0.25 noise-0.02 noise-0.05 noise-0.1 brightness-0.2 contrast-0.2 "
        "saturation-0.2 crop-0.8"
    )
    assert suite.detectors[0].window == 200


@pytest.mark.parametrize("name", list_shipped_suites())
def test_shipped_suites_default_to_the_sampler_unless_they_need_photos(name):
    data = SAMPLER / "real" if name in ("from-photos", "dual-tower-ablation") else None
    assert [source.path for source in load_suite(name, data=data).data] == [str(data or SAMPLER)]


def test_scalars_follow_yaml_1_2():
    values = parse_yaml("[1e-5, 16:9, no, 010, '7', TRUE, ~, .5]", SourceLocation("here"))
    assert values == [1e-5, "16:9", "no", 10, "7", True, None, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 0\ndetectros: []", "line 2: unknown key 'detectros'. Did you mean 'detectors'"),
        ("detectors:\n- rigid\n- use: rigd", "line 3: unknown detector 'rigd'.*choices: aeroblade"),
        ("detectors:\n- use: rigid\n  nois: 1", "line 3: unknown rigid setting 'nois'.*backbone"),
        (
            "conditions:\n- use: jpeg\n  quality: [9, 900]",
            "line 3.*900.*at least 1 and at most 100",
        ),
        ("conditions: [jpeg]", "jpeg needs the setting 'quality'"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is given twice"),
        ("detectors: [rigid, rigid]", "'rigid' is taken"),
        ("conditions: [{use: blur, sigma: 1, as: clean}]", "only the condition with no"),
        ("seed: !!python/object/apply:os.getpid []", "plain data"),
        ("detectors: [", "not valid YAML"),
        ("extends: s.yaml", "extends itself"),
        ("splits: {train: 0.7, val: 0.2, test: 0.4}", "add up to 1"),
        ("splits: {train: 0.7, test: [sd_vae]}", "not both"),
        ("detectors: [{use: rigid, backbone: ./gone}]", "gone does not exist"),
        ("- 1", "a suite is a mapping"),
        ("a: " + "[" * 3000 + "]" * 3000, "levels"),
        ("a: &a [*a]", "nested aliases"),
        (f"name: [&a {'x' * 100_000}{', *a' * 200}]", "10,000,000 characters"),
        (r'lineages: "a\0"', "NUL or surrogate"),
        (r'name: "\ud800"', "NUL or surrogate"),
        (r'name: "\UFFFFFFFF"', "not valid YAML"),
        ("extends: ~no-such-user/a.yaml", "no such suite"),
        ("detectors: [{model: ~no-such-user}]", "not a model directory"),
        (f"detectors: [{{use: scores, file: {'a' * 300}}}]", "is not a file"),
        (
            f"conditions: [{{use: jitter, contrast: {[0] * 101}, brightness: {[0] * 101}}}]",
            "10,201",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_cause(load, text, message):
    with pytest.raises(InputError, match=rf"s\.yaml.*{message}"):
        load(text, detectors=["aeroblade"] * ("detectors" not in text))


def test_sweeps_chains_and_list_settings(load):
    suite = load(
        """
        conditions:
          - {use: jitter, contrast: [0.1, 0.2]}
          - {as: repost, chain: [{use: downscale, factor: 0.5}, {use: jpeg, quality: 70}]}
        detectors:
          - {use: rigid, as: r, noise: [0.1, 1e-2]}
          - {use: aeroblade, autoencoders: [a/b, c/d]}
        """
    )
    assert [(c.name, len(c.steps)) for c in suite.conditions] == [
        ("jitter-contrast-0.1", 1),
        ("jitter-contrast-0.2", 1),
        ("repost", 2),
    ]
    assert [config.name for config in suite.detectors] == ["r-0.1", "r-0.01", "aeroblade"]
    assert suite.detectors[2].detector.autoencoders == ["a/b", "c/d"]


def test_overrides_select_add_and_configure_detectors(load):
    suite = load(
        "detectors: [{use: rigid, noise: [0.1, 0.2]}]",
        detectors=["rigid-0.2", "aeroblade"],
        settings={"rigid-0.2.backbone": "resnet50", "aeroblade.crop": 64},
        seed=3,
    )
    rigid, aeroblade = (config.detector for config in suite.detectors)
    assert (rigid.noise, rigid.backbone, aeroblade.crop) == (0.2, "resnet50", 64)
    assert suite.options.seed == 3


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    for name in ("photos", "net"):
        (tmp_path / "base" / name).mkdir(parents=True)
    write_text(tmp_path / "base/a.yaml", "data: photos\ndetectors: [{use: rigid, backbone: net}]")
    suite = load_suite(write_text(tmp_path / "other/b.yaml", "extends: ../base/a.yaml\nseed: 4"))
    assert suite.detectors[0].detector.backbone == str(tmp_path / "base/net")
    assert (suite.options.name, suite.options.seed) == ("b", 4)
    assert str(tmp_path / "base/photos") in str(suite.describe()["data"])


def test_bom_crlf_letter_case_and_backslashes_are_accepted(tmp_path):
    (tmp_path / "my/photos").mkdir(parents=True)
    clean = """data: {path: my/photos, label: fake}
splits: {by: lineage, test: 0.5}
conditions: [clean, {use: jpeg, quality: [90]}]
detectors: [{use: rigid, noise: 0.1}]
"""
    typed = "\ufeff# Mine\r\n\r\n" + clean.title().replace("My/Photos", "my\\photos").replace(
        "0.5", "50%"
    )
    first, second = (load_suite(write_text(tmp_path / "s.yaml", text)) for text in (clean, typed))
    assert first.describe() == second.describe()


def test_settings_override_suite_keys(load):
    settings = {
        "target_fpr": 0.05,
        "splits.test": 0.5,
        "conditions": [{"use": "jpeg", "quality": 5}],
    }
    suite = load("detectors: [rigid]", settings=settings)
    assert (suite.options.target_fpr, suite.splits.test) == (0.05, 0.5)
    assert [condition.name for condition in suite.conditions] == ["jpeg-5"]
    with pytest.raises(InputError, match="Did you mean 'target_fpr'"):
        load("detectors: [rigid]", settings={"target-fpr": 0.05})


def test_a_built_in_random_chain_declares_its_inputs(load):
    suite = load("conditions: [{random: [flip]}]\ndetectors: [rigid]")
    assert not find_undeclared_plugins(suite.conditions[0].steps[0].degradation)


def test_a_saved_model_requires_a_partly_redacted_setting_again(tmp_path):
    stored = ROOT / "tests/released/format-1-8deef3d/models/rigid"
    model = shutil.copytree(stored, tmp_path / "model")
    record = json.loads((model / "model.json").read_text())
    record["row"]["backbone"] = f"https://user:{REDACTED}@example.invalid/net"
    write_text(model / "model.json", json.dumps(record))
    with pytest.raises(InputError, match="Pass --set backbone=VALUE"):
        load_model_suite(model, {}, ())
    assert load_model_suite(model, {"backbone": "a/b"}, ()).detectors[0].detector.backbone == "a/b"


def test_keys_inside_a_setting_keep_their_letter_case():
    text = "Detectors: [{Use: a, Map: {A: {B: 1}, a: 2}, Prepare: [{Use: b}]}]\nSplits: {Test: 1}"
    assert parse_yaml(text, SourceLocation("here"), is_file=True) == {
        "detectors": [{"use": "a", "map": {"A": {"B": 1}, "a": 2}, "prepare": [{"use": "b"}]}],
        "splits": {"test": 1},
    }
