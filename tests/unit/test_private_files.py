"""A project's secrets and data reach neither its repository nor its image."""

import shutil
import subprocess

import pytest

from metroline.local.new_project import create

from harness.dockerfile import Image
from harness.manual import ROOT, make_tokens

PROJECT = ROOT / "deploy/project"
PRIVATE = ["secrets/kafka", "test/secrets/crm", "data/rank", ".env", ".env.prod", "prod.env"]
PRIVATE += ["web.key", "tls/privkey.pem", "loans.keytab", "client.p12"]


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


@pytest.mark.parametrize("before", [None, b"*.log", b"# \xbf\r\n/data/\r\n*.log\r\n"])
def test_git_takes_a_new_project_and_none_of_its_secrets(tmp_path, before):
    if before:
        (tmp_path / ".gitignore").write_bytes(before)
    names, public = create(tmp_path), ["ca.pem", "tests/data/order.json"]
    put(tmp_path, [*PRIVATE, *public, *(["old.log"] if before else [])])
    listed = "git init -q && git ls-files --others --exclude-standard"
    taken = subprocess.check_output(listed, shell=True, cwd=tmp_path, text=True)
    assert sorted(taken.splitlines()) == sorted([*names, *public])


def test_docker_is_told_to_leave_out_all_that_git_is(tmp_path):
    create(tmp_path)
    git, docker = ((tmp_path / name).read_text() for name in (".gitignore", ".dockerignore"))
    assert set(docker.splitlines()) == {*git.splitlines(), ".git"}
    assert [git, docker] == [
        (PROJECT / name).read_text() for name in (".gitignore", ".dockerignore")
    ]


@pytest.mark.parametrize("name", ["secrets/kafka", "data/rank", ".env"])
def test_no_image_is_made_of_a_project_that_lacks_its_dockerignore(tmp_path, name):
    def build(folder):
        image = Image(tmp_path / folder)
        image.workdir, image.environment = image.root, {}
        image.build(PROJECT / "Dockerfile", project)

    project = shutil.copytree(PROJECT, tmp_path / "own", ignore=shutil.ignore_patterns(".*"))
    build("clean")
    put(project, [name])
    with pytest.raises(AssertionError, match=f"Add {name.split('/')[0]} to .dockerignore"):
        build("leaky")


def test_the_manuals_tokens_are_fit_for_a_header_and_readable_in_a_container(tmp_path):
    files = make_tokens(tmp_path)
    assert [file.name for file in files] == ["operator-token", "prometheus-token"]
    for file in files:
        assert file.read_bytes().isalnum() and file.stat().st_size == 48
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o644, 0o700)
