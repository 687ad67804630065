"""Maps the three source folders to one package."""

from setuptools import find_packages, setup

FOLDERS = {"coresift": "api", "coresift.dispatch": "dispatch", "coresift.kernels": "kernels"}

setup(
    package_dir=FOLDERS,
    packages=[*FOLDERS, *(f"{top}.{sub}" for top, folder in FOLDERS.items() for sub in find_packages(folder))],
)
