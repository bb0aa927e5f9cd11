"""The demo's tool. It fails for one parcel in ten, so that the dashboards have errors to show."""

import fleet


@fleet.tool(kind="read")
def track_parcel(question: str) -> str:
    """Find the parcel that a question is about."""
    if question.endswith("0?"):
        raise LookupError("The carrier has no such parcel.")
    return "It is on its way."
