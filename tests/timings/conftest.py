from tests.workers.conftest import cache  # noqa: F401
