"""Bar charts side by side, as one SVG."""

NAMES, PANEL, BAR, ROW, TOP = 120, 250, 190, 26, 44


def bars(titles, figures, marked, shown):
    """`figures` has, by name, one value for each title. Each panel has a linear scale of its own."""
    width, height = NAMES + PANEL * len(titles), TOP + ROW * len(figures) + 10
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>']
    for panel, title in enumerate(titles):
        left, most = NAMES + PANEL * panel, max(values[panel] for values in figures.values())
        parts.append(f'<text x="{left}" y="28" font-weight="bold">{title}</text>')
        for row, (name, values) in enumerate(figures.items()):
            top, length = TOP + ROW * row, max(1, round(BAR * values[panel] / most))
            colour = "#0b6bcb" if name == marked else "#a8b1bb"
            parts.append(f'<rect x="{left}" y="{top}" width="{length}" height="17" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 5}" y="{top + 13}">{shown(values[panel])}</text>')
    for row, name in enumerate(figures):
        parts.append(f'<text x="{NAMES - 10}" y="{TOP + ROW * row + 13}" text-anchor="end">{name}</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
