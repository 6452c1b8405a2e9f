"""A generator that a detector trained on counts as seen, however its lineage is named."""

from pathlib import Path

import pytest

import aigc_bench
from aigc_bench import Detector, InputError
from support import PLUGINS, make_dataset, make_plugin, write_text


class Pretrained(Detector):
    trained_on: list[str] = []

    def seen_lineages(self):
        return self.trained_on

    def score(self, batch):
        return [image.float().std().item() for image in batch.images]


@pytest.fixture
def list_seen_generators(run):
    make_dataset(
        Path("data"),
        real_count=12,
        images_per_generator=4,
        generators=("my-finetune", "sdxl", "progan"),
    )

    def list_generators(detector, lineages="{}"):
        text = f"lineages: {lineages}\ndetectors: [{detector}]"
        record = run(text, plugins=[PLUGINS, *make_plugin(pretrained=Pretrained)]).record
        seen = record.rows[0].seen_lineages
        return {count.generator for count in record.data.counts if count.lineage in seen}

    return list_generators


@pytest.mark.parametrize(
    ("name", "lineages", "expected"),
    [
        ("My_Finetune", "{}", {"my-finetune"}),
        ("my-finetune", "{my-finetune: sdxl_vae}", {"my-finetune", "sdxl"}),
        ("'unknown:my-finetune'", "{my-finetune: custom}", {"my-finetune"}),
        ("Custom", "{my-finetune: custom}", {"my-finetune"}),
        ("private", "{private: sdxl_vae}", {"sdxl"}),
        ("gan_progan", "{progan: gans}", {"progan"}),
        ("'unknown:private'", "{}", set()),
        ("flux1_vae", "{}", set()),
    ],
)
def test_trained_on_matches_generators_and_lineages(list_seen_generators, name, lineages, expected):
    assert list_seen_generators(f"{{use: pretrained, trained_on: [{name}]}}", lineages) == expected


def test_a_name_that_matches_nothing_is_an_error(list_seen_generators):
    with pytest.raises(InputError, match=r"trained_on.*'my-fintune'.*Did you mean 'my-finetune'"):
        list_seen_generators("{use: pretrained, trained_on: [my-fintune]}")


@pytest.mark.parametrize(
    ("before", "after"), [("{}", "{my-finetune: b}"), ("{my-finetune: a}", "{}")]
)
def test_a_saved_model_keeps_its_generators(list_seen_generators, before, after):
    text = f"data: data\nlineages: {before}\ndetectors: [learner]\n"
    suite = write_text(Path("t.yaml"), text + "splits: {val: [sdxl_vae], test: [gan_progan]}")
    aigc_bench.train(suite, out="model", plugins=[PLUGINS], workers=0)
    assert list_seen_generators("{model: model}", after) == {"my-finetune", "sdxl"}
