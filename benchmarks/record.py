"""Put results into `docs/benchmarks.md`, and draw the README's plot from that page."""

import re

from matplotlib.figure import Figure

from benchmarks.harness import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"

# A bar's label, and a pattern for the lines of which it shows the lowest ratio.
HEADLINES = {
    "Serving": {
        "CIFAR-sized images, crop and flip\nagainst FFCV": r"3×32×32, crop, flip, normalise",
        "ImageNet photos as they are\nagainst DALI on the CPU": r"`original`, crop.*DALI",
        "ImageNet photos at side 500\nagainst FFCV": r"`jpeg`, crop.*FFCV",
        "ImageNet photos, timm's RandAugment\nagainst ImageFolder": r"`original`, timm",
        "packed tokens\nagainst np.memmap by hand": r"[^|]*packed.*memmap",
        "padded sentence pairs\nagainst pad_sequence": r"SNLI pairs.*pad_sequence",
        "tokens from S3\nagainst LitData and Mosaic": r"tokens \|.*(?:LitData|Mosaic)",
        "photos from S3\nagainst LitData and Mosaic": r"photos \|.*(?:LitData|Mosaic)",
        "a round of 100 federated clients\nagainst TensorDataset": r"[^|]*round.*TensorDataset",
    },
    "Building": {
        "ImageNet photos as they are\nagainst FFCV's writer": r"building `original`",
        "ImageNet photos at side 500\nagainst FFCV's writer": r"building `jpeg`",
        "documents to GPT-2's tokens\nagainst gigatoken": r"[^|]*MB, gpt2 .*gigatoken",
        "a large numeric CSV file\nagainst pandas.read_csv": r"\d+ columns .*read_csv",
    },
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
    text = PAGE.read_text("utf-8")
    figure = Figure(figsize=(7.5, 6.6), layout="constrained")
    heights = [len(bars) for bars in HEADLINES.values()]
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axes, (title, bars) in zip(panels, HEADLINES.items(), strict=True):
        ratios = {}
        for label, pattern in bars.items():
            if found := re.findall(rf"^\| {pattern}.*\| ([\d.]+)× \|$", text, re.MULTILINE):
                ratios[label] = min(map(float, found))
        axes.bar_label(axes.barh([*ratios], [*ratios.values()], color="#2a6f97"), fmt=" %.1f×")
        axes.axvline(1, color="grey", linewidth=1, linestyle=":")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
        axes.invert_yaxis()
    axes.set_xlabel("times the speed of the peer at its best settings, on 2 cores")
    figure.savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)
