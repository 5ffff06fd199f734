"""The Python peers. Each function has the name and parameters of the kernel it competes with."""
