"""Install the package outside the checkout, and run the installed command.

It downloads packages and compiles with an empty cache, so it runs separately:
`make installs`. uv uses each Python from PATH, or else downloads it.
"""

import json
import os
import re
import subprocess
import tarfile
import tomllib
import zipfile
from itertools import product
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.runtime.events import WARM_UP_EVENTS, append_events, build_incident_events
from tests.services import http_get, require_programs
from tests.web.browser import launch_chromium

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_VERSIONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
CI_CASES = [("wheel", PYTHON_VERSIONS[0], "lowest-direct"), ("git", PYTHON_VERSIONS[-1], "highest")]
CASES = [
    pytest.param(case, id="-".join(case), marks=[] if case in CI_CASES else pytest.mark.matrix)
    for case in dict.fromkeys([*CI_CASES, *product(("wheel", "git"), PYTHON_VERSIONS, ["highest"])])
]
# Root without capabilities is subject to file permissions, like any other user.
UNPRIVILEGED = [] if os.geteuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
TIMEOUT_SECONDS = 600


def run_command(*command, status=0, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_uv(*arguments):
    # With the system's certificates, which pip uses too.
    return run_command(find_uv_bin(), "--system-certs", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A bare repository with the working tree as its only commit."""
    path = tmp_path_factory.mktemp("repository")
    author = ("-c", "user.name=check", "-c", "user.email=check@localhost")
    git = ("git", *author, f"--git-dir={path}", f"--work-tree={ROOT}")
    run_command("git", "init", "--bare", path)
    run_command(*git, "add", "--all", cwd=ROOT)
    run_command(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree")
    return path


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """The source distribution, and the wheel that is built from it."""
    path = tmp_path_factory.mktemp("dist")
    run_uv("build", "--out-dir", path, ROOT)
    return {"sdist": next(path.glob("*.tar.gz")), "wheel": next(path.glob("*.whl"))}


class Installation:
    """An installed `streamrare` command. With a wheel, the package and HOME are read-only."""

    def __init__(self, directory, requirement, python, resolution):
        venv, home = directory / "venv", directory / "home"
        run_uv("venv", "--no-project", "--python", python, venv)
        # lowest-direct applies only to the requirements on the command line.
        requirements = [requirement]
        if resolution != "highest":
            requirements += PROJECT["dependencies"]
        run_uv("pip", "install", "--python", venv, "--resolution", resolution, *requirements)
        home.mkdir()
        if requirement.endswith(".whl"):
            (package,) = venv.glob("lib/*/site-packages/streamrare")
            for path in home, *package.glob("**/"):
                path.chmod(0o555)
        self._program = (*UNPRIVILEGED, venv / "bin" / "streamrare")
        env = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(directory)}
        self._options = {"cwd": directory, "env": env}

    def run(self, *arguments, status=0):
        return run_command(*self._program, *arguments, status=status, **self._options)

    def start(self, *arguments):
        outputs = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self._program, *arguments], **outputs, **self._options)


@pytest.fixture(scope="module", params=CASES)
def installation(request, tmp_path_factory, distributions, repository):
    origin, python, resolution = request.param
    requirement = str(distributions["wheel"]) if origin == "wheel" else f"git+{repository.as_uri()}"
    installation = Installation(tmp_path_factory.mktemp("user"), requirement, python, resolution)
    installation.demo = installation.run("demo")
    return installation


@pytest.fixture
def incident_path(tmp_path):
    return append_events(tmp_path / "events.jsonl", build_incident_events())


def test_distributions_contain_only_the_package_and_metadata(distributions, repository):
    tree_listing = run_command(
        "git", "-C", repository, "ls-tree", "-r", "--name-only", "HEAD", "streamrare"
    )
    package = set(tree_listing.stdout.splitlines())
    assert {"streamrare/py.typed", "streamrare/web/static/index.html"} < package
    with (
        zipfile.ZipFile(distributions["wheel"]) as wheel,
        tarfile.open(distributions["sdist"]) as sdist,
    ):
        in_wheel = {name.rpartition(".dist-info/")[2] for name in wheel.namelist()}
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}
    metadata_files = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    assert in_wheel == package | metadata_files
    metadata_files = {
        ".gitignore",
        "CHANGELOG.md",
        "LICENSE",
        "PKG-INFO",
        "README.md",
        "pyproject.toml",
    }
    assert in_sdist == package | metadata_files


def test_demo_logs_compilation_and_detects_every_incident(installation):
    assert installation.demo.stderr.count("the result is kept for later runs") == 1
    assert re.search(r"Found ([1-9]\d*) of the \1 planted incidents", installation.demo.stderr)


def test_watch_raises_the_alert_and_compiles_only_once(installation, incident_path):
    first, second = (
        installation.run("watch", incident_path),
        installation.run("watch", incident_path),
    )
    assert json.loads(first.stdout)["seq"] == WARM_UP_EVENTS
    assert (second.stdout, "compiling" in second.stderr) == (first.stdout, False)


def test_dashboard_shows_the_alert(installation, incident_path):
    require_programs("chromium", remedy="apt-get install chromium")
    message = json.loads(installation.run("watch", incident_path).stdout)["message"]
    with installation.start("watch", incident_path, "--follow", "--listen", "0") as daemon:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+/", daemon.stderr.readline())
            with launch_chromium() as browser:
                page = browser.new_page()
                page.goto(url, timeout=TIMEOUT_SECONDS * 1000)
                expect(page.locator("body")).to_contain_text(message, timeout=TIMEOUT_SECONDS * 200)
            assert "streamrare_events_total" in http_get(f"{url}metrics")[1]
        finally:
            daemon.terminate()
            daemon.communicate()
    assert daemon.returncode == 0


@pytest.mark.parametrize(
    ("extra", "options", "status"),
    [
        ("avro", ["--format", "avro"], 1),
        ("parquet", ["--format", "parquet"], 1),
        ("ray", ["--ray", "127.0.0.1:1"], 2),
    ],
)
def test_a_missing_extra_is_named_in_one_line(installation, incident_path, extra, options, status):
    (line,) = installation.run(
        "mine", "frequent", incident_path, *options, status=status
    ).stderr.splitlines()
    assert re.search(rf"pip install .*\[{extra}\]", line)
