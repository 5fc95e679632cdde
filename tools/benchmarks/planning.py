#!/usr/bin/env python3
"""Times `shardplan plan` as a whole process. SHARDPLAN_DATA names the folder that holds models/."""

from models import SEQUENCES, Case, make_parser, print_speeds

CASES = [
    *(Case(f"small/{model}", "--mesh dp=2,tp=4") for model in ("kmeans", "dlrm", "gpt2")),
    Case("small/gpt2", "--devices 6"),
    Case("full/llama3-8b", "--mesh dp=8,tp=8", 64, 4096),
    Case("full/llama3-70b", "--devices 8", 1, 128),
    Case("full/llama3-70b", "--devices 64", 64, 4096),
    *(Case(f"full/{model}", "--devices 1024", 1024, sequence) for model, sequence in SEQUENCES.items()),
]


def main() -> None:
    arguments = make_parser(__doc__).parse_args()
    print_speeds(arguments.program, CASES, arguments.runs)


if __name__ == "__main__":
    main()
