"""The hot loops. Kernels see plain arrays, and know nothing of labels, files or Dask.

Each folder is a *family* of kernels: its ``__init__.py`` states the contract, and ``cpu`` (Numba) and ``cuda`` are the
two backends that keep it. The files beside this one are what the families share.
"""
