"""The recipe for Spack 1. It builds the repository that this file is in."""

from pathlib import Path

from spack.package import conflicts, depends_on, requires, variant, version  # type: ignore[import]
from spack_repo.builtin.build_systems.meson import MesonPackage  # type: ignore[import]

FEATURES = ("verbs", "uring", "libfabric", "libunwind", "cli")


class Memfeed(MesonPackage):  # type: ignore[misc]
    """Tells a process when its pages change, and caches RDMA registrations on that feed."""

    # The project has no public address, licence or maintainer yet.
    git = Path(__file__).resolve().parents[6].as_uri()
    version("main", branch="main")

    variant("verbs", default=True, description="The verbs registrar and preload")
    variant("uring", default=False, description="The io_uring registrar")
    variant("libfabric", default=False, description="The memory monitor for libfabric")
    variant("cli", default=True, description="The memfeed command")
    variant("libunwind", default=True, when="+cli", description="Stacks in traces")

    requires("platform=linux")
    requires("default_library=shared", when="+cli", msg="the command preloads libmemfeed.so")
    conflicts("%gcc@:10")
    conflicts("%clang@:13")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("meson@0.61:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("capstone@4:", when="target=x86_64:")
    depends_on("rdma-core", when="+verbs")
    depends_on("liburing@2.1:", when="+uring")
    depends_on("libfabric@1.17:", when="+libfabric")
    depends_on("libunwind", when="+libunwind")
    depends_on("cli11", when="+cli")
    depends_on("elfutils", when="+cli")
    depends_on("fmt", when="+cli")
    depends_on("rapidjson", when="+cli")

    def meson_args(self) -> "list[str]":
        # Without its decoder, a build would only warn, and give the slow hit.
        sites = ["-Dsites=enabled"] if self.spec.satisfies("target=x86_64:") else []
        return sites + [
            f"-D{name}={'enabled' if self.spec.satisfies('+' + name) else 'disabled'}"
            for name in FEATURES
        ]
