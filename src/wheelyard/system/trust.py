"""Whether this run builds a change that nobody may have reviewed."""

import os

# What each CI service sets for a pull request or merge request, and leaves unset or "false" otherwise.
_PULL_REQUEST_VARIABLES = (
    "CI_MERGE_REQUEST_IID",  # GitLab
    "CI_EXTERNAL_PULL_REQUEST_IID",
    "CHANGE_ID",  # Jenkins
    "ghprbPullId",
    "GERRIT_CHANGE_NUMBER",
    "BUILDKITE_PULL_REQUEST",
    "CIRCLE_PULL_REQUEST",
    "CIRCLE_PR_NUMBER",
    "SYSTEM_PULLREQUEST_PULLREQUESTID",  # Azure Pipelines
    "BITBUCKET_PR_ID",
    "TRAVIS_PULL_REQUEST",
    "DRONE_PULL_REQUEST",
    "CI_COMMIT_PULL_REQUEST",  # Woodpecker
)


def is_untrusted() -> bool:
    if os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request"):
        return True
    names = ("WHEELYARD_UNTRUSTED", *_PULL_REQUEST_VARIABLES)
    return any(os.environ.get(name, "").lower() not in {"", "0", "false"} for name in names)
