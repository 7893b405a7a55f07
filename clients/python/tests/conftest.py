from functools import cache

import pytest
from apis import Api
from servers import Deployment, Server


@pytest.fixture(scope="session")
def get_deployment():
    """Returns the shared deployment of a topology, without keys."""
    deployments = []

    @cache
    def start_deployment(topology):
        deployments.append(Deployment(topology))
        return deployments[-1]

    def get_empty_deployment(topology):
        start_deployment(topology).reset()
        return start_deployment(topology)

    yield get_empty_deployment
    for deployment in deployments:
        deployment.stop()


@pytest.fixture(params=["standalone", "cluster", "sentinel"])
def deployment(request, get_deployment):
    return get_deployment(request.param)


@pytest.fixture
def standalone(get_deployment):
    return get_deployment("standalone")


@pytest.fixture
def cluster(get_deployment):
    return get_deployment("cluster")


@pytest.fixture
def server():
    """A server that the test may stop or reconfigure."""
    with Server() as server:
        yield server


@pytest.fixture(params=[False, True], ids=["sync", "asyncio"])
def is_async(request):
    return request.param


@pytest.fixture
def connect(is_async):
    """Returns an `Api` on a deployment or a server."""
    apis = []

    def create_api(target, **options):
        port = (getattr(target, "sentinel", None) or target).port
        apis.append(Api(is_async, getattr(target, "topology", "standalone"), port, **options))
        return apis[-1]

    yield create_api
    for api in apis:
        api.close()


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def api(request, connect, deployment):
    return connect(deployment, protocol=request.param)
