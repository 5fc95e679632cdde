"""Prints Markdown tables a row at a time."""


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*("---" for _ in columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
