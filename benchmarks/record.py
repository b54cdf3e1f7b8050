"""Put results into `docs/benchmarks.md`, and draw the README's plot from that page."""

import re

from matplotlib.figure import Figure

from benchmarks.harness import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"

# A bar's label, and patterns for the work and the peers of which it shows the lowest ratio.
HEADLINES = {
    "Serving": {
        "CIFAR-sized images, crop and flip\nagainst FFCV": ("3×32×32, crop, flip, norm", "FFCV"),
        "ImageNet photos as they are\nagainst DALI on the CPU": ("`original`, crop", "DALI"),
        "ImageNet photos at side 500\nagainst FFCV": ("`jpeg`, crop", "FFCV"),
        "ImageNet photos, timm's RandAugment\nagainst ImageFolder": ("`original`, timm", "Image"),
        "packed tokens\nagainst np.memmap by hand": (r"\w+, packed", "np.memmap"),
        "padded sentence pairs\nagainst pad_sequence": ("SNLI pairs", "pad_sequence"),
        "tokens from S3\nagainst LitData and Mosaic": ("tokens$", "LitData|Mosaic"),
        "photos from S3\nagainst LitData and Mosaic": ("photos$", "LitData|Mosaic"),
        "a round of 100 federated clients\nagainst TensorDataset": ("a round", "TensorDataset"),
    },
    "Building": {
        "ImageNet photos as they are\nagainst FFCV's writer": ("building `original`", "FFCV"),
        "ImageNet photos at side 500\nagainst FFCV's writer": ("building `jpeg`", "FFCV"),
        "documents to GPT-2's tokens\nagainst gigatoken": (".* MB, gpt2", "gigatoken"),
        "a large numeric CSV file\nagainst pandas.read_csv": (r"\d+ columns", "pandas.read_csv"),
    },
}


def write_section(title: str, method: str, results: list[tuple[str, ...]]) -> None:
    """Replace a suite's section, or add it at the end. Each piece of work gets one row."""
    peers: dict[tuple[str, str], list[str]] = {}
    for work, ours, peer, ratio in (row for row in results if len(row) == 4):
        peers.setdefault((work, ours), []).append(f"**{ratio}** {peer}")
    tables = {
        ("work", "shardmill", "times the peer's rate"): [
            (*own, "<br>".join(others)) for own, others in peers.items()
        ],
        ("what", "measured"): [row for row in results if len(row) == 2],
    }
    blocks = [f"## {title}", method.strip()]
    for header, rows in tables.items():
        if rows:
            lines = (header, ["---"] * len(header), *rows)
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    parts = re.split(r"^(?=## )", PAGE.read_text("utf-8"), flags=re.MULTILINE)
    sections = {part.partition("\n")[0]: part.strip() for part in parts}
    sections[f"## {title}"] = "\n\n".join(blocks)
    PAGE.write_text("\n\n".join(sections.values()) + "\n", "utf-8")


def _lowest_ratio(text: str, work: str, peer: str) -> float:
    rows = re.findall(r"^\| (.*) \| .* \| (.*) \|$", text, re.MULTILINE)
    cells = " ".join(peers for name, peers in rows if re.match(work, name))
    return min(map(float, re.findall(rf"([\d.]+)×\*\* (?:{peer})", cells)))


def draw_headlines() -> None:
    text = PAGE.read_text("utf-8")
    figure = Figure(figsize=(7.5, 6.6), layout="constrained")
    heights = [len(bars) for bars in HEADLINES.values()]
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axes, (title, bars) in zip(panels, HEADLINES.items(), strict=True):
        ratios = [_lowest_ratio(text, *patterns) for patterns in bars.values()]
        drawn = axes.barh([*bars], ratios, color="#2a6f97")
        axes.bar_label(drawn, fmt="%.1f×", padding=4, bbox={"color": "white", "pad": 1})
        axes.axvline(1, color="grey", linewidth=1, linestyle=":")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
        axes.invert_yaxis()
    axes.set_xlabel("times the speed of the peer at its best settings, on 2 cores")
    figure.savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)
