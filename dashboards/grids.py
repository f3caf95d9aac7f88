"""The two sortable grids: runs, and a run's config. Cells are text, or are drawn by assets/app.js from plain values."""

import math
from typing import Any

import dash_ag_grid as ag

from dashboards.state import State
from dashboards.view import View
from hub.analysis.overview import by_attention
from hub.words import spell

_OPTIONS = {
    "animateRows": False,
    "enableCellTextSelection": True,
    "suppressCellFocus": True,
    "rowHeight": 36,
    "headerHeight": 36,
}


def _worded(field: str, title: str, width: int, **more: Any) -> dict[str, Any]:
    """Sorted and filtered by its number, and shown in our words."""
    shown = {"valueFormatter": {"function": f"params.data.text.{field}"}, "filter": "agNumberColumnFilter"}
    return {"field": field, "headerName": title, "width": width, "type": "rightAligned"} | shown | more


RUN_COLUMNS = [
    {
        "field": "name",
        "headerName": "Run",
        "cellRenderer": "RunLink",
        "flex": 5,
        "minWidth": 215,
        "tooltipField": "name",
    },
    {"field": "status", "cellRenderer": "Status", "width": 98},
    _worded("progress", "Progress", 150, cellRenderer="Progress", type=None),
    _worded("eta", "ETA", 96),
    _worded("loss", "Loss", 150, cellRenderer="Sparkline"),
    _worded("tokens", "Tokens/s", 96),
    _worded("mfu", "MFU", 74),
    _worded("updated", "Updated", 112, valueFormatter={"function": "shortTime(params.value)"}, filter=False),
    {"field": "format", "width": 106},
    {"field": "cause", "flex": 4, "minWidth": 200, "tooltipField": "cause", "cellClass": "cause-cell"},
]


def run_rows(state: State, listings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Runs that need attention come first."""
    rows = []
    for listing in sorted(listings, key=by_attention):
        get, brief = listing.get, state.catalogue.known(listing["name"])
        step, total, loss, cause = get("last_step"), get("total_steps"), get("loss"), get("cause")
        rough = "tokens_per_s" in listing["estimated"]
        rows.append(
            {
                **{key: listing[key] for key in ("name", "status", "format")},
                "progress": min(step / total, 1) if step is not None and total else None,
                "eta": get("eta_s"),
                "loss": loss if loss is not None and math.isfinite(loss) else None,
                "trend": [float(f"{value:.4g}") for value in brief.trend] if brief else [],
                "tokens": get("tokens_per_s"),
                "mfu": get("mfu"),
                "updated": get("updated"),
                "cause": f"{cause['kind']}: {cause['message'][:200]}" if cause else get("error", ""),
                "text": {
                    "progress": spell.roughly(spell.progress(step, total), "step" in listing["estimated"]),
                    "eta": spell.duration(get("eta_s")),
                    "loss": spell.number(loss),
                    "tokens": spell.roughly(spell.count(get("tokens_per_s")), rough),
                    "mfu": spell.roughly(spell.percent(get("mfu")), rough),
                },
            }
        )
    return rows


def runs_grid(rows: list[dict[str, Any]], view: View) -> Any:
    selection = {"mode": "multiRow", "enableClickSelection": False, "selectAll": "filtered"}
    return ag.AgGrid(
        id="runs-grid",
        rowData=rows,
        columnDefs=RUN_COLUMNS,
        defaultColDef={"filter": True, "cellDataType": False},
        getRowId="params.data.name",
        selectedRows=[row for row in rows if row["name"] in view.runs],
        dashGridOptions=_OPTIONS
        | {
            "rowSelection": selection,
            "selectionColumnDef": {"width": 44},
            "quickFilterText": view.search,
            "tooltipShowDelay": 400,
        },
        style=grid_size(len(rows)),
    )


def grid_size(rows: int) -> dict[str, str]:
    return {"height": f"min({36 * rows + 56}px, max(46vh, 300px))"}


def config_grid() -> Any:
    columns = [
        {"field": "key", "headerName": "Setting"},
        {"field": "value", "tooltipField": "value"},
        {"field": "changes", "cellClass": "changed", "tooltipField": "changes"},
    ]
    return ag.AgGrid(
        id="config-grid",
        rowData=[],
        columnDefs=columns,
        defaultColDef={"flex": 1, "minWidth": 150, "cellDataType": False},
        getRowId="params.data.key",
        dashGridOptions=_OPTIONS | {"rowHeight": 30},
        style={"height": "340px"},
    )
