"""The table that `trtq build` ends with."""

from __future__ import annotations

from typing import Any

from rich.console import Group
from rich.text import Text

from trtq.report.build_facts import facts, headline
from trtq.report.tables import pairs

STYLES = {True: "bold green", False: "bold red", None: "bold yellow"}


def render(report: dict[str, Any]) -> Group:
    return Group(*map(_one_device, report.get("devices", [report])))


def _one_device(report: dict[str, Any]) -> Group:
    table = pairs([*facts(report), ("Written to", report["folder"])])
    verdict = Text.assemble((f"{headline(report)}. ", STYLES[report["met"]]), report["verdict"])
    return Group(Text(), table, Text(), verdict)
