import pytest

from support.centre import user_at_centre


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with user_at_centre(tmp_path_factory.mktemp("centre")) as stage:
        yield stage


@pytest.fixture
def centre(user):
    env = dict(user.lab.env)
    yield user
    user.lab.env = env
    user.clear()
