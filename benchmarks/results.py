"""The table that the CPU and the GPU benchmark print, and the JSON that `benchmarks.plot` draws."""

import json
import statistics


def row(workload, limit, times, right, **more):
    """`times` is by library, and `limit` is the time of a plain read of the inputs."""
    fastest = min(time for library, time in times.items() if library != "sdflow")
    figures = {"limit": limit, "times": times, "ratio": fastest / times["sdflow"], "right": right}
    return {"workload": workload, **figures, **more}


def report(rows, device, unit, bytes_per_second, path=None, more=()):
    """Print each row as it comes, save them all, and exit with an error if a result was wrong."""
    print(f"{device}: a plain read runs at {bytes_per_second / 1e9:,.0f} GB/s. Times in {unit}.\n")
    done = []
    for each in rows:
        if not done:
            columns = ["read", *each["times"], "fastest peer / ours", *more]
            print(f"| Workload | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
        times = map(_rounded, (each["limit"], *each["times"].values()))
        cells = [*times, f"{each['ratio']:.2f}", *(str(each[name]) for name in more)]
        print(f"| {each['workload']}{'' if each['right'] else ' WRONG'} | {' | '.join(cells)} |", flush=True)
        done.append(each)
        if path:
            path.write_text(json.dumps({"device": device, "unit": unit, "rows": done}, indent=1))
    ratios = [each["ratio"] for each in done]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}.")
    raise SystemExit(not all(each["right"] for each in done))


def _rounded(time):
    return f"{time:,.0f}" if time >= 99.95 else f"{time:#.3g}"
