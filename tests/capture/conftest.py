import pytest

from export.capture.attempts import EXPORTERS


@pytest.fixture(params=EXPORTERS)
def exporter(request):
    return request.param
