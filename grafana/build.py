"""`python -m grafana.build` writes the four dashboards to grafana/dashboards/."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import models, overview, pipelines, tenants

FOLDER = Path(__file__).with_name("dashboards")


def files() -> dict[str, str]:
    built = [source.dashboard().build() for source in (overview, tenants, models, pipelines)]
    return {f"{one.uid}.json": JSONEncoder(sort_keys=True, indent=2).encode(one) + "\n" for one in built}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
