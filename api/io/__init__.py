"""Files to columns, and results to files.

Every reader goes one way. `files` finds the files, and `formats` opens each as a source of rows. Delimited text is read
by `text`, understood by `sniffer` and parsed by `delimited`. `coresift.data` then matches columns to roles, and numbers
the ids.
"""
