"""Commands about the installation: doctor and cache."""

import dataclasses
from typing import Annotated

from typer import Argument, Option

from sdflow.cli.exits import Exit
from sdflow.cli.options import Json
from sdflow.cli.output import answer
from sdflow.errors import SdflowError
from sdflow.runtime.build import cache as store


def doctor(
    target: Annotated[
        str, Option("--target", "-t", metavar="TARGET", help="The exit code is 3 if this target cannot run.")
    ] = "cpu",
    as_json: Json = False,
) -> Exit:
    """Each thing is tried for real, so it takes a few seconds."""
    from sdflow.api.compile import checked_target
    from sdflow.runtime.doctor import NEEDS, report

    needed, findings = NEEDS[checked_target(target)], report()
    works = all(finding.works for finding in findings if finding.subject in needed)
    data = {"target": target, "works": works, "findings": list(map(dataclasses.asdict, findings))}
    answer("\n".join(map(str, findings)), data, as_json)
    return Exit.OK if works else Exit.NOT_INSTALLED


def cache(
    action: Annotated[
        str, Argument(metavar="ACTION", help="show, which is the default, or clear.", show_default=False)
    ] = "show",
    as_json: Json = False,
) -> None:
    """Clearing it also forgets what was tuned. SDFLOW_CACHE and SDFLOW_CACHE_MB set its folder and its limit."""
    if action not in ("show", "clear"):
        raise SdflowError(f"cache cannot {action}.", remedy="Use sdflow cache, or sdflow cache clear.")
    if action == "clear":
        store.clear()
    folder, size, limit, entries = store.folder(), store.size(), store.limit(), store.count()
    text = f"{folder}: {entries} entries, {size / 2**20:.1f} of {limit >> 20} MB"
    answer(text, {"folder": str(folder), "entries": entries, "bytes": size, "limit_bytes": limit}, as_json)
