import os

import pytest

from tests.tools import need_vulkan


@pytest.fixture(autouse=True, scope="session")
def figures_of_this_machine(tmp_path_factory):
    """They are measured once for all tests and the processes that they start, and not kept."""
    with pytest.MonkeyPatch.context() as patch:
        if "IRLAB_CACHE_DIR" not in os.environ:
            patch.setenv("IRLAB_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def tools_for_acceptance_cases(request):
    """The cases also run against an installed wheel, so they cannot import `tests.tools`."""
    if request.path.parent.name == "cases" and "spirv" in request.node.name:
        need_vulkan()
