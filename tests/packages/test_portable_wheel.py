"""The manylinux wheel: what auditwheel makes of it, its notices, and a job on glibc 2.28."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path, PurePath

import pytest
from harness import example
from harness.installed import shell
from harness.processes import BUILD

NATIVE = "regroup/native"
LICENCES = f"{NATIVE}/share/doc/regroup/licences"


@pytest.fixture(scope="module")
def wheel():
    (path,) = (BUILD / "packages").glob("*-py3-none-manylinux_2_28_x86_64.whl")
    return path


@pytest.fixture(scope="module")
def files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}


def test_auditwheel_accepts_it(wheel):
    auditwheel = BUILD / "portable/tools/bin/auditwheel"
    report = json.loads(subprocess.check_output([auditwheel, "show", "--json", wheel]))
    minor = re.fullmatch(r"manylinux_2_(\d+)_x86_64", report["overall_tag"])
    assert minor and int(minor[1]) <= 28, report
    assert report["external_libs"] == {}


def test_all_that_is_not_ours_has_its_notice(files):
    ours = {
        f"{NATIVE}/{name}"
        for name in ("bin/regroup", "bin/regroupd", "lib/libregroup.so", "lib/libregroup.so.0")
    }
    others = {name for name, content in files.items() if content.startswith(b"\x7fELF")} - ours
    listed = re.findall(r"^(\S+\.so\S*) +(\S+) +(.*)", files[f"{LICENCES}/README"].decode(), re.MULTILINE)
    assert others and others == {f"{NATIVE}/lib/regroup/{library}" for library, _, _ in listed}

    def text_under(place):
        return b"".join(content for name, content in files.items() if PurePath(name).is_relative_to(place))

    for _, package, origin in listed:
        assert re.search(rb"(?i)copyright", text_under(f"{LICENCES}/{package}")), package
        if "GPL" in origin:
            assert b"url" in text_under(f"{LICENCES}/{package}/recipe"), package
    assert b"LGPL-3.0-linking-exception" in files[f"{LICENCES}/libraft"]
    assert {f"{LICENCES}/common-licenses/{name}" for name in ("GPL-3", "LGPL-2.1", "LGPL-3")} <= set(files)


def test_nothing_in_it_looks_into_the_folder_of_its_build(files):
    folder = bytes(BUILD / "portable/libraries")
    assert [name for name, content in files.items() if folder in content] == []


def test_installed_on_glibc_2_28_it_survives_a_kill(wheel, tmp_path):
    enter = f"'{Path(__file__).with_name('old-root')}' run '{BUILD}/old-root' ."

    def there(command):
        return shell(command, tmp_path, tmp_path)

    shutil.copy(wheel, tmp_path)
    example.write_python_script(tmp_path, "/home/venv/bin/python")
    assert there(f"{enter} /usr/bin/getconf GNU_LIBC_VERSION") == "glibc 2.28\n"
    there(f"{enter} /opt/python/bin/python -m venv --system-site-packages --without-pip venv")
    there(f"{enter} python -m pip install --no-index {wheel.name}")
    example.check_that_it_survives_a_kill(there, f"{enter} regroup run")
