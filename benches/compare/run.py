"""Times gradix beside JAX, PyTorch and Candle, on Linux.

Each contender is a process, started with a workload's name and a file of its weights and batch. It
says `ready` once it has started up, waits for a line, loads the file and says `loaded`. Then, for
each line with a count, it takes that many steps, waiting for each, and prints the seconds and the
mean magnitude of the last result.
"""

import argparse
import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target" / "compare"
STEPS = ["small", "mlp", "cnn", "gpt", "rnn"]
FACTORS = ["qr", "svd", "svdvals", "eigh", "cholesky"]
SOLVERS = ["solve", "solve_triangular", "inv", "det", "slogdet", "lstsq"]
SETS = {
    "main": [*STEPS, "call", "eager", "per_example"],
    "second": [*(f"{name}_{kind}" for kind in ("odd", "big") for name in STEPS), "cnn_strided"],
    "linalg": [f"{op}_{size}" for size in (256, 8) for op in FACTORS + SOLVERS],
}
CONTENDERS = ["gradix", "portable", "jax", "torch", "candle"]


@dataclass
class Contender:
    """A running contender, and what has been measured of it."""

    process: subprocess.Popen[str]
    start_up_mib: float = 0.0
    growth_mib: float = 0.0
    result: float = 0.0
    count: int = 1
    times: list[float] = field(default_factory=list)

    def ask(self, order: str | None) -> str:
        assert self.process.stdin and self.process.stdout
        if order is not None:
            print(order, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() or sys.exit(f"{self.process.args} stopped")

    def steps(self, count: int) -> float:
        seconds, self.result = map(float, self.ask(str(count)).split())
        return seconds / count

    def take_turn(self) -> None:
        """It is stopped between turns, or PyTorch's idle threads would spin into the next."""
        self.process.send_signal(signal.SIGCONT)
        self.steps(1)
        self.times.append(self.steps(self.count))
        self.process.send_signal(signal.SIGSTOP)

    def memory_mib(self, key: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{key}:\s*(\d+)", status)[0]) / 1024

    def start(self) -> None:
        self.ask(None)
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        self.start_up_mib = self.memory_mib("VmRSS")
        self.ask("")

    def median(self) -> float:
        return statistics.median(self.times)


def peers_python() -> str:
    """Makes an environment with current JAX, which needs Python 3.12, and CPU-only PyTorch."""
    prefix = TARGET / "peers"
    python, done = str(prefix / "bin" / "python"), prefix / "complete"
    if not done.exists():
        conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if conda is None:
            sys.exit("install micromamba, or give --python with jax, torch and safetensors")
        packages = ["python=3.12", "pytorch-cpu", "pip"]
        subprocess.run([conda, "create", "-yp", prefix, "-c", "conda-forge", *packages], check=True)
        subprocess.run([python, "-m", "pip", "install", "jax", "safetensors"], check=True)
        done.touch()
    return python


def build(*arguments: str | Path, flags: str | None = None) -> str:
    """Builds one executable with cargo, and gives its path."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    env = os.environ | ({"RUSTFLAGS": flags} if flags else {})
    output = subprocess.check_output([*command, *arguments], cwd=HERE, env=env, text=True)
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return list(filter(None, built))[-1]


def command_of(contender: str, gradix: str, python: str | None) -> list[str]:
    if contender == "candle":  # Its docs advise this flag. gradix is built without any.
        where = ["--manifest-path", HERE / "candle/Cargo.toml", "--target-dir", TARGET / "candle"]
        return [build(*where, flags="-C target-cpu=native")]
    if contender in ("jax", "torch"):
        return [python or peers_python(), str(HERE / f"with_{contender}.py")]
    return [gradix] if contender == "gradix" else ["env", "GRADIX_KERNELS=0", gradix]


def takes_part(contender: str, workload: str) -> bool:
    if workload in ("call", "per_example"):
        return contender in ("gradix", "portable", "jax")
    if workload in SETS["linalg"]:
        return contender in ("gradix", "jax", "torch")
    return contender != "candle" or workload in SETS["main"]


def measure(commands: dict[str, list[str]], rounds: int, seconds: float) -> dict[str, Contender]:
    pipe = subprocess.PIPE
    contenders = {
        name: Contender(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        for name, command in commands.items()
    }
    for contender in contenders.values():
        contender.start()
        contender.steps(4)
    losses = {name: contender.result for name, contender in contenders.items()}
    if not all(math.isclose(loss, losses["gradix"], rel_tol=2e-5) for loss in losses.values()):
        sys.exit(f"the losses after four steps differ: {losses}")
    for contender in contenders.values():
        while (each := contender.steps(contender.count)) * contender.count < seconds / 4:
            contender.count *= 4
        contender.count = max(1, round(seconds / each))
        contender.process.send_signal(signal.SIGSTOP)
    for _ in range(rounds):
        for contender in contenders.values():
            contender.take_turn()
    for contender in contenders.values():
        contender.process.send_signal(signal.SIGCONT)
        contender.growth_mib = contender.memory_mib("VmHWM") - contender.start_up_mib
        contender.process.communicate()
    return contenders


def show(contender: Contender) -> str:
    median = contender.median()
    value, unit = (median * 1e3, "ms") if median >= 1e-4 else (median * 1e6, "µs")
    spread = (max(contender.times) - min(contender.times)) / 2 / median
    return f"{value:.3g} {unit} ±{spread:.0%}"


def report(results: dict[str, dict[str, Contender]], names: list[str]) -> None:
    """Prints each median with half its range, and how many times as long as gradix it is."""
    print("\n| Time |", " | ".join(names), "|\n|---" + "|---" * len(names) + "|")
    for workload, row in results.items():
        ratios = {name: f", {c.median() / row['gradix'].median():.2f}×" for name, c in row.items()}
        cells = (show(row[n]) + ratios[n] * (n != "gradix") if n in row else "" for n in names)
        print(f"| `{workload}` |", " | ".join(cells), "|")
    print("\n| Growth in peak MiB |", " | ".join(names), "|\n|---" + "|---" * len(names) + "|")
    for workload, row in results.items():
        cells = (f"{row[name].growth_mib:.0f}" if name in row else "" for name in names)
        print(f"| `{workload}` |", " | ".join(cells), "|")
    if all(workload in results for workload in STEPS):
        for name in names[1:]:
            ratios = (results[w][name].median() / results[w]["gradix"].median() for w in STEPS)
            print(f"\nGeometric mean against {name}: {statistics.geometric_mean(ratios):.2f}×")


def chart(results: dict[str, dict[str, Contender]], file: Path) -> None:
    """Draws each step's time as a bar, on a scale where the slowest of gradix's peers is full."""
    colours = {"gradix": "#d9541e", "jax": "#4c78a8", "torch": "#54a24b"}
    shapes, y = [], 10
    for workload in (workload for workload in STEPS if workload in results):
        row = {name: results[workload][name] for name in colours if name in results[workload]}
        longest = max(contender.median() for contender in row.values())
        shapes.append(f'<text x="10" y="{y + 32}" font-weight="bold">{workload}</text>')
        for name, contender in row.items():
            width = round(380 * contender.median() / longest)
            shapes.append(
                f'<rect x="60" y="{y}" width="{width}" height="16" fill="{colours[name]}"/>'
            )
            shapes.append(f'<text x="{width + 66}" y="{y + 13}">{name}, {show(contender)}</text>')
            y += 18
        y += 12
    head = f'xmlns="http://www.w3.org/2000/svg" width="620" height="{y}" font-family="sans-serif"'
    page = '<rect width="100%" height="100%" fill="white"/>'
    file.write_text("\n".join([f'<svg {head} font-size="13">', page, *shapes, "</svg>\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times gradix beside JAX, PyTorch and Candle.")
    parser.add_argument(
        "workloads", nargs="*", default=["main"], help="names, main, second or linalg"
    )
    parser.add_argument("--against", nargs="*", choices=CONTENDERS[1:], default=CONTENDERS[1:])
    parser.add_argument("--python", help="one that has jax, torch and safetensors already")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.12, help="the length of one turn")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    args = parser.parse_args()

    names, gradix = ["gradix", *args.against], build("--bench", "contender")
    commands = {name: command_of(name, gradix, args.python) for name in names}
    results = {}
    for workload in (each for given in args.workloads for each in SETS.get(given, [given])):
        print(workload, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/workload.safetensors"
            subprocess.run([gradix, "save", workload, file], check=True)
            taking_part = (name for name in names if takes_part(name, workload))
            started = {name: [*commands[name], workload, file] for name in taking_part}
            results[workload] = measure(started, args.rounds, args.seconds)
    report(results, names)
    if args.chart:
        chart(results, args.chart)


if __name__ == "__main__":
    main()
