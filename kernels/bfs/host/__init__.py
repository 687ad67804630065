"""Steps that always run on the CPU: preparing a graph for either backend, and the searches too small for one."""
