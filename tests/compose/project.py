"""A copy of the checkout, run by Compose and used from outside as docs/compose.md says."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from testcontainers.compose import DockerCompose

from tests.support.stack import Stack, clean_environment

ROOT = Path(__file__).parents[2]
_COPIED = ("compose.yaml", "Dockerfile", ".dockerignore", "README.md", "pyproject.toml", "requirements.lock")


class Project(Stack):
    def __init__(self, directory):
        super().__init__(directory, 8080)
        for name in _COPIED:
            shutil.copy(ROOT / name, directory)
        for name in ("containers", "libs", "services"):
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        self.containers = DockerCompose(directory, docker_command_path="docker")
        self.printed = ""

    def compose(self, *arguments, check=True, input=""):
        command = [*self.containers.docker_compose_command(), *arguments]
        done = subprocess.run(command, cwd=self.dir, input=input, capture_output=True, text=True, timeout=3000)
        assert not (check and done.returncode), f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        return done

    def up(self):
        self.containers.start()
        self.printed = self.cli()

    def cli(self, *command, input=""):
        return self.compose("run", "--rm", "-T", "cli", *command, input=input).stdout

    def scale(self, **replicas):
        self.compose("up", "--detach", "--wait", *(f"--scale={name}={count}" for name, count in replicas.items()))

    @property
    def env(self):
        return dict(word.split("=", 1) for word in shlex.split(self.printed, comments=True) if word != "export")

    @property
    def token(self):
        return self.env["AX_TOKEN"]

    def environment(self):
        return clean_environment(downloads=True) | self.env

    def inspect(self, service):
        """What Docker says of each of its running containers."""
        return json.loads(docker("inspect", *self.compose("ps", "--quiet", service).stdout.split()))

    def container_of(self, task):
        address = task.status["workerIP"]
        return next(each["Id"] for each in self.inspect("worker") if address == address_of(each))

    def log_tails(self):
        return self.compose("ps", "--all").stdout + self.compose("logs", "--tail=15").stdout


def address_of(container):
    (network,) = container["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True, timeout=900).stdout
