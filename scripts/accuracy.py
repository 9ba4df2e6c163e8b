"""How right torchfoam's jobs are, beside their peers.

python scripts/accuracy.py --data ../shared/data [--only clustering]
"""

import argparse
from pathlib import Path

from bench import clustering, features, listening, streams

JOBS = {
    "novelty": features.novelty,
    "features": features.speed,
    "codebook": features.codebook,
    "completion": features.completion,
    "cases": features.cases,
    "sizes": features.sizes,
    "clustering": clustering.sets,
    "embeddings": clustering.embeddings,
    "noise": clustering.noise,
    "clustering-speed": clustering.speed,
    "clustering-sizes": clustering.sizes,
    "merging": clustering.merging,
    "drift": streams.drift,
    "anomalies": streams.anomalies,
    "topics": streams.topics,
    "broad-topics": streams.broad_topics,
    "tracker-speed": streams.speed,
    "costs": streams.costs,
    "long": streams.long_run,
    "singing": listening.singing,
    "hour": listening.an_hour,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="see docs/contributing.md")
    parser.add_argument("--only", choices=JOBS, nargs="+", default=list(JOBS))
    args = parser.parse_args()
    for name in args.only:
        print(f"\n{name}", flush=True)
        JOBS[name](args.data)


if __name__ == "__main__":
    main()
