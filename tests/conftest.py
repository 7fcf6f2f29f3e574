import pytest


@pytest.fixture(scope="session", autouse=True)
def _no_cloud_and_a_known_git_user():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummykey")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummysecret")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
        yield
