"""Put results into `docs/benchmarks.md`, and draw the README's plot from that page."""

import re

from matplotlib.figure import Figure

from benchmarks.harness import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"

# A bar's label, and a pattern for the lines of which it shows the lowest ratio.
HEADLINES = {
    "28×28 images\nagainst FFCV": r"28×28, normalise",
    "3×32×32, crop and flip\nagainst FFCV": r"3×32×32, crop, flip, normalise",
    "3×224×224, crop and flip\nagainst FFCV": r"3×224×224, crop",
    "photos from their own JPEGs\nagainst DALI on the CPU": r"`original`, crop.*DALI",
    "a round of 100 clients\nagainst TensorDataset": r"[^|]*round.*TensorDataset",
    "tokenizing documents for GPT-2\nagainst tokenizers": r"[^|]*MB, gpt2 ",
    "packed tokens\nagainst LitData": r"[^|]*packed.*LitData",
    "padded sentence pairs\nagainst pad_sequence": r"SNLI pairs.*pad_sequence",
    "small CSV files\nagainst a pandas loop": r".*read_csv loop",
}


_HEADERS = ("work", "shardmill", "peer", "ratio"), ("what", "measured")


def write_section(title: str, method: str, results: list[tuple[str, ...]]) -> None:
    """Replace a suite's section, or add it at the end."""
    blocks = [f"## {title}", method.strip()]
    for header in _HEADERS:
        if rows := [row for row in results if len(row) == len(header)]:
            lines = (header, ["---"] * len(header), *rows)
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    parts = re.split(r"^(?=## )", PAGE.read_text("utf-8"), flags=re.MULTILINE)
    sections = {part.partition("\n")[0]: part.strip() for part in parts}
    sections[f"## {title}"] = "\n\n".join(blocks)
    PAGE.write_text("\n\n".join(sections.values()) + "\n", "utf-8")


def draw_headlines() -> None:
    text, ratios = PAGE.read_text("utf-8"), {}
    for label, pattern in HEADLINES.items():
        if found := re.findall(rf"^\| {pattern}.*\| ([\d.]+)× \|$", text, re.MULTILINE):
            ratios[label] = min(map(float, found))
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh([*ratios], [*ratios.values()], color="#2a6f97"), fmt=" %.1f×")
    axes.axvline(1, color="white", linewidth=1)
    axes.set_xlabel("times the speed of the peer at its best settings, on 2 cores")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    figure.savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)
