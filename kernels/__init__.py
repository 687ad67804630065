"""The hot loops, one folder a family. Kernels see plain arrays and know nothing of labels, files or Dask."""
