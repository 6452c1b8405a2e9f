"""Rewrites the table of published detectors in docs/detectors.md from their cards."""

import itertools
import re
from pathlib import Path

from aigc_bench_detectors.published.base import load_cards

HEADER = "| `use`: variants | paper | trained on | licence | download | run with real weights |"


def format_link(name, card):
    """Links a variant to its checkpoint, with the footnote mark that the page explains."""
    files = filter(None, (card.checkpoint, card.backbone))
    mark = "‡" * (not all(file.has_checksum for file in files))
    return f"[`{name.rpartition('/')[2]}`]({card.checkpoint.address}){mark}"


def format_real_weights(cards):
    names = [name for name, card in cards.items() if card.verified == "authors' weights"]
    if len(names) in (0, len(cards)):
        return "yes" if names else "no"
    return ", ".join(f"`{name.rpartition('/')[2]}`" for name in names)


def with_current_table(manual):
    lines = [HEADER, "|---|---|---|---|--:|---|"]
    for use, group in itertools.groupby(load_cards().items(), lambda item: item[0].split("/")[0]):
        cards = dict(group)
        links = ", ".join(itertools.starmap(format_link, cards.items()))
        cells = [links if use in cards else f"`{use}`: {links}"]
        for field in ("paper", "training_data", "terms"):
            cells.append("; ".join(dict.fromkeys(getattr(card, field) for card in cards.values())))
        cells += [next(iter(cards.values())).download_size, format_real_weights(cards)]
        lines.append(f"| {' | '.join(cells)} |")
    start, end = re.search(re.escape(HEADER) + r"(\n\|.*)*", manual).span()
    return manual[:start] + "\n".join(lines) + manual[end:]


if __name__ == "__main__":
    page = Path(__file__).resolve().parents[1] / "docs/detectors.md"
    page.write_text(with_current_table(page.read_text()))
