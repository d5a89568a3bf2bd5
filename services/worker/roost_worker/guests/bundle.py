"""Builds the runner bundle: the tree that every sandbox has read-only at `/.roost`.

It holds copies of the runner, this interpreter, its loader and libraries, and the part of the standard library that
the runner imports. So an image needs no Python and no libc, and a snapshot outlives any change to this installation.
The same inputs give the same bytes.
"""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from roost_platform.artifacts import Artifacts

MOUNT_POINT = "/.roost"

_FLAGS = ["-I", "-S", "-B", "-X", "utf8"]
_ENV = {"LC_ALL": "C"}  # Keeps libc from loading the image's locales.
# The loader is the program, so its name is the process's. No argument says "python": `pkill -f python` misses it.
_MANIFEST = {
    "format": 1,
    "protocol": 1,
    "args": [
        f"{MOUNT_POINT}/ax-task-runner",
        *("--inhibit-cache", "--library-path", f"{MOUNT_POINT}/lib"),
        f"{MOUNT_POINT}/interpreter",
        *_FLAGS,
        *("-c", "from roost_runner.main import main; main()"),
    ],
    "env": [f"{name}={value}" for name, value in _ENV.items()],
}

# Runs in a fresh interpreter, whose modules are exactly what the runner needs, and whose bytecode does not depend
# on what this process has done. It compiles those modules into a directory, and prints the native ones.
_COLLECT = """
import marshal, os, sys
from importlib import _bootstrap_external as bytecode

staging, out = sys.argv[1:]
sys.path.insert(0, staging)
sys.modules.update(dict.fromkeys(["bz2", "lzma", "zlib", "grp"]))  # Optional for tarfile, and unused.
for file in sorted(os.listdir(staging + "/roost_runner")):
    __import__("roost_runner." + file.removesuffix(".py"))
for name, module in sorted(sys.modules.items()):
    spec = getattr(module, "__spec__", None)
    if not spec or not spec.has_location or spec.name != name:
        continue
    if not spec.origin.endswith(".py"):
        print(spec.origin)
        continue
    path = name.replace(".", "/") + ("/__init__.py" if spec.submodule_search_locations else ".py")
    with open(spec.origin, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True, optimize=2)
    os.makedirs(os.path.dirname(f"{out}/{path}"), exist_ok=True)
    with open(f"{out}/{path}c", "wb") as file:
        file.write(bytecode.MAGIC_NUMBER + bytes(12) + marshal.dumps(code))
"""


def ensure_bundle(artifacts: Artifacts, source: Path | None = None) -> str:
    """The digest of the bundle for the runner package at `source`, by default the installed one."""
    modules = {path.name: path.read_bytes() for path in sorted((source or _installed_runner()).glob("*.py"))}
    interpreter = Path(sys.executable).resolve()
    name = f"runner-{_fingerprint(modules, interpreter)}"
    if digest := artifacts.named(name):
        return digest
    with artifacts.scratch() as scratch:
        digest = artifacts.add(_build(scratch, modules, interpreter))
    artifacts.name(name, digest)
    return digest


def _installed_runner() -> Path:
    spec = importlib.util.find_spec("roost_runner")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("the package roost_runner is missing: install Roost again")
    return Path(spec.origin).parent


def _fingerprint(modules: dict[str, bytes], interpreter: Path) -> str:
    """Cheap to compute: sizes and times stand for the interpreter, its standard library and libc."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    mapped = re.findall(r"/\S*/(?:libc\.so|libpython)\S*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    watched = [interpreter, stdlib / "os.py", *sorted({Path(path) for path in mapped})]
    versions = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in watched if path.exists()]
    return hashlib.sha256(repr((modules, versions, sys.version, Path(__file__).read_bytes())).encode()).hexdigest()


def _build(scratch: Path, modules: dict[str, bytes], interpreter: Path) -> Path:
    package, tree = scratch / "staging" / "roost_runner", scratch / "tree"
    for directory in (package, tree / "lib", tree / "modules"):
        directory.mkdir(parents=True)
    for name, content in modules.items():
        (package / name).write_bytes(content)

    extensions = _output(interpreter, *_FLAGS, "-c", _COLLECT, package.parent, tree / "modules").splitlines()
    for extension in extensions:
        shutil.copyfile(extension, tree / "modules" / Path(extension).name)
    shutil.copyfile(interpreter, tree / "interpreter")
    (tree / "interpreter._pth").write_text("modules\n")  # The whole of sys.path.
    linked = _output("ldd", interpreter, *extensions)
    for soname, path in set(re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", linked, re.MULTILINE)):
        is_loader = not soname or soname.startswith("/")
        shutil.copyfile(path, tree / "ax-task-runner" if is_loader else tree / "lib" / soname)
    (tree / "bundle.json").write_text(json.dumps(_MANIFEST, indent=2) + "\n")

    for path in (tree, *tree.rglob("*")):
        path.chmod(0o644 if path.suffix in (".pyc", ".json", "._pth") else 0o755)
        os.utime(path, (0, 0))
    return tree


def _output(*command: str | Path) -> str:
    # LD_LIBRARY_PATH may be how this interpreter finds its own libraries.
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ} | _ENV
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    if result.returncode:
        raise RuntimeError(f"cannot build the runner bundle: {command[0]} failed: {result.stderr.strip()}")
    return result.stdout
