"""The hot loops, which Numba compiles to machine code.

A kernel allocates nothing and releases the interpreter lock. When a kernel runs out of room it returns, and the plain
Python class that owns the arrays grows them and calls the kernel again.
"""
