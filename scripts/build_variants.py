"""Write build/ without Nix, so that LOCAL_KERNELS=bitsieve/bitsieve=<checkout> can serve it."""

from __future__ import annotations

import argparse
import base64
import compileall
import hashlib
import json
import shutil
from pathlib import Path

import tomlkit

ROOT = Path(__file__).resolve().parent.parent


def package_files(name: str) -> dict[str, bytes]:
    source = ROOT / "torch-ext" / name
    files = {
        path.relative_to(source).as_posix(): path.read_bytes()
        for path in sorted(source.rglob("*.py"))
    }
    files["_ops.py"] = (ROOT / "scripts" / "ops_namespace.py").read_bytes()
    return files


def build_variants(checkout: Path) -> list[Path]:
    general = tomlkit.parse((ROOT / "build.toml").read_text()).unwrap()["general"]
    files = package_files(general["name"])
    digests = {
        name: base64.b64encode(hashlib.sha256(content).digest()).decode()
        for name, content in files.items()
    }
    # The loader reuses a module with the same id, so the id must follow the content.
    revision = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:10]

    variants = []
    for backend in general["backends"]:
        variant = checkout / "build" / f"torch-{backend}"
        shutil.rmtree(variant, ignore_errors=True)  # the loader refuses stray files
        for name, content in files.items():
            (variant / name).parent.mkdir(parents=True, exist_ok=True)
            (variant / name).write_bytes(content)
        # The loader fails if another process writes bytecode while it hashes the folder.
        compileall.compile_dir(variant, quiet=1)
        metadata = {
            "name": general["name"],
            "id": f"_{general['name']}_{backend}_{revision}",
            "version": general["version"],
            "license": general["license"],
            "python-depends": [],
            "backend": {"type": backend},
            "digest": {"algorithm": "sha256", "files": digests},
        }
        (variant / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n")
        variants.append(variant)
    return variants


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=ROOT, help="the folder that receives build/")
    for built in build_variants(parser.parse_args().into):
        print(f"built {built}")
