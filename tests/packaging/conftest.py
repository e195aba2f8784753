import tarfile

import pytest
from support import BUILD


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The tarball, unpacked."""
    (tarball,) = (BUILD / "dist").glob("*.tar.gz")
    directory = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(tarball) as archive:
        archive.extractall(directory, filter="data")
    (unpacked,) = directory.iterdir()
    return unpacked
