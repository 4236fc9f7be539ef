"""Draws a bar chart as SVG."""

import math

WIDTH, LEFT, ROW = 640, 90, 26


def draw(title: str, bars: dict[str, float]) -> str:
    """The shortest bar comes first. The scale is logarithmic, and starts at a tenth."""
    height, longest = ROW * (len(bars) + 2), math.log10(max(bars.values()) * 10)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">',
        '<g font-family="sans-serif" font-size="14">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="10" y="22" font-weight="bold">{title} (log scale)</text>',
    ]
    for row, (name, value) in enumerate(sorted(bars.items(), key=lambda bar: bar[1])):
        top = ROW * (row + 1) + 12
        length = round((WIDTH - LEFT - 60) * math.log10(max(value * 10, 1)) / longest)
        colour = "#1a7f37" if name == "stell" else "#8c959f"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6}" y="{top + 14}">{value:.2f}</text>',
        ]
    return "\n".join([*parts, "</g></svg>\n"])
