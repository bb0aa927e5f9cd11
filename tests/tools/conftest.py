import pytest

from fleet.toolkit.arguments import check_arguments
from fleet.toolkit.protocol import ToolContext
from fleet.toolkit.registry import Registry


class Bench:
    """Calls a registry's tools in one workspace, with arguments checked as a model's are."""

    def __init__(self, workspace, sandbox):
        self.workspace = workspace
        self.registry = Registry.with_builtins(sandbox)
        self.context = {}

    async def __call__(self, name, /, **arguments):
        tool = await self.registry.find(name)
        check_arguments(tool.spec, arguments)
        return await tool.call(arguments, ToolContext(open_workspace=lambda: self.workspace, **self.context))


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path.resolve() / "workspace"


@pytest.fixture
def sandbox():
    return "auto"


@pytest.fixture
async def call(workspace, sandbox):
    bench = Bench(workspace, sandbox)
    yield bench
    await bench.registry.aclose()
